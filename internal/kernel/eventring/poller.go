//go:build linux

package eventring

import (
	"sync"
	"time"
)

// pollEvery is about the longest that an event waits. Waking a listener from the program would cost a packet an interrupt.
const pollEvery = 40 * time.Millisecond

// A poller watches the events of all the listeners in a process, so that a thousand wake it no more often than one.
type poller struct {
	mu        sync.Mutex
	wakeUps   map[*Listener]chan struct{}
	isRunning bool
}

// Poller is the process's own.
var Poller = poller{wakeUps: map[*Listener]chan struct{}{}}

// Add renews the listener until it is removed, and signals whenever it has something to read.
func (p *poller) Add(l *Listener) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wakeUps[l] = make(chan struct{}, 1)
	if !p.isRunning {
		p.isRunning = true
		go p.run()
	}
	return p.wakeUps[l]
}

// Remove must come before the listener's handle is closed.
func (p *poller) Remove(l *Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.wakeUps, l)
}

// LookEvery is how often each listener may look at its interface, which takes system calls.
func (p *poller) LookEvery() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	const eachTakes = 20 * time.Millisecond
	return max(time.Second, time.Duration(len(p.wakeUps))*eachTakes)
}

func (p *poller) run() {
	const pollsPerRenewal = int(time.Second / pollEvery)
	for polls := 0; p.poll(polls%pollsPerRenewal == 0); polls++ {
		time.Sleep(pollEvery)
	}
}

// poll reports whether there are any listeners left.
func (p *poller) poll(renews bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l, wakeUps := range p.wakeUps {
		if renews {
			l.Renew()
		}
		if l.HasNews() && len(wakeUps) == 0 {
			wakeUps <- struct{}{}
		}
	}
	p.isRunning = len(p.wakeUps) > 0
	return p.isRunning
}
