#pragma once

#include "meter/state.h"

/* While there is debt, windows follow end to end. Without any, the next packet opens one. */
INLINE struct window fixed_window_at(const struct meter *m, u64 now_ns)
{
	if (is_clean(m, now_ns))
		return (struct window){.start_ns = now_ns};
	u64 elapsed_ns, windows = windows_since(m, m->window->start_ns, now_ns, &elapsed_ns);

	if (likely(!windows))
		return *m->window;
	return (struct window){
		.start_ns = m->window->start_ns + windows * m->rule->window_ns,
		.current = unpaid(m, m->window->current, m->window->excused, windows),
	};
}

INLINE void set_fixed_window(const struct meter *m, struct window w)
{
	*m->window = w;
	m->entry->clean_at_ns =
		w.start_ns + windows_to_pay(m, w.current, w.excused) * m->rule->window_ns;
}

INLINE bool ask_fixed_window(const struct meter *m, u64 now_ns, u64 units)
{
	return fixed_window_at(m, now_ns).current + units <= ceiling(m);
}

INLINE void charge_fixed_window(const struct meter *m, u64 now_ns, u64 units)
{
	struct window w = fixed_window_at(m, now_ns);

	w.current += units;
	set_fixed_window(m, w);
}

INLINE void convert_fixed_window(const struct meter *m, const struct meter *old, u64 changed_at_ns)
{
	struct window w = fixed_window_at(old, changed_at_ns);

	w.excused = w.current;
	set_fixed_window(m, w);
}
