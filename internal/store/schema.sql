-- Version 2 of the state folder. Every later release must read this. Times are Unix nanoseconds.

-- Attachments that run the same policy share its row.
CREATE TABLE policies (
	id     INTEGER PRIMARY KEY,
	sha256 BLOB NOT NULL UNIQUE,
	body   BLOB NOT NULL -- the policy's stored form
);

CREATE TABLE attachments (
	id            INTEGER PRIMARY KEY,        -- random; the attachment in the kernel has it too
	revision      INTEGER NOT NULL DEFAULT 1, -- counts writes; the kernel has that of the last one that it runs
	policy        INTEGER REFERENCES policies, -- the file's, without the live changes
	last_seq      INTEGER NOT NULL DEFAULT 0,
	replay_at     INTEGER NOT NULL DEFAULT 0, -- when a timed override uncovers another, or 0
	bans_deadline INTEGER NOT NULL DEFAULT 0, -- when the bans that are not confirmed end, or 0
	undone_at     INTEGER NOT NULL DEFAULT 0, -- when a trial was undone, if the policy has not been changed since
	direction     TEXT NOT NULL DEFAULT '',
	together      INTEGER NOT NULL DEFAULT 0,
	ifindex       INTEGER NOT NULL DEFAULT 0, -- of the interface that last had it alone
	is_by_hand    INTEGER NOT NULL DEFAULT 0, -- the policy did not come with a reload
	copy_of_list  INTEGER NOT NULL DEFAULT 0, -- the list of bans in the kernel that version 1 of the folder had copied
	parent          INTEGER NOT NULL DEFAULT 0, -- the record that this one began as a copy of
	parent_revision INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX attachments_by_policy ON attachments (policy);

-- The interfaces' names and globs by which weir run finds an attachment again.
CREATE TABLE names (
	attachment INTEGER NOT NULL REFERENCES attachments ON DELETE CASCADE,
	name       TEXT NOT NULL,
	PRIMARY KEY (attachment, name)
) WITHOUT ROWID;
CREATE INDEX names_by_name ON names (name);

-- The interfaces that have been together in an attachment, and get a copy of it when they leave.
CREATE TABLE members (
	attachment INTEGER NOT NULL REFERENCES attachments ON DELETE CASCADE,
	name       TEXT NOT NULL,
	PRIMARY KEY (attachment, name)
) WITHOUT ROWID;
CREATE INDEX members_by_name ON members (name);

CREATE TABLE changes (
	attachment INTEGER NOT NULL REFERENCES attachments ON DELETE CASCADE,
	rule       TEXT NOT NULL,
	pool       TEXT NOT NULL,
	flow       TEXT NOT NULL,
	entries    TEXT NOT NULL,    -- a list of live.Entry in JSON
	listed     INTEGER NOT NULL, -- how many changes those are listed as
	first_end  INTEGER,          -- when the first of them ends
	PRIMARY KEY (attachment, rule, pool, flow)
) WITHOUT ROWID;
CREATE INDEX changes_by_end ON changes (attachment, first_end) WHERE first_end IS NOT NULL;

CREATE TABLE bans (
	attachment INTEGER NOT NULL REFERENCES attachments ON DELETE CASCADE,
	prefix     BLOB NOT NULL,    -- the address, its length, and 1 for a destination or else 0
	owner      TEXT NOT NULL,
	on_trial   INTEGER NOT NULL, -- it ends at bans_deadline unless it is confirmed
	until      INTEGER,          -- NULL is never
	PRIMARY KEY (attachment, prefix, owner, on_trial)
) WITHOUT ROWID;
CREATE INDEX bans_by_end ON bans (attachment, until) WHERE until IS NOT NULL;

-- A change to the policy that is undone at its deadline unless it is confirmed.
CREATE TABLE trials (
	attachment INTEGER PRIMARY KEY REFERENCES attachments ON DELETE CASCADE,
	deadline   INTEGER NOT NULL,
	last_seq   INTEGER NOT NULL,
	detaches   INTEGER NOT NULL,            -- nothing was attached before
	policy     INTEGER REFERENCES policies, -- the one that attach replaced
	entries    TEXT NOT NULL,               -- a list of subjects with their earlier entries, in JSON
	failure    TEXT NOT NULL DEFAULT ''     -- why it has not been undone in time
);

-- The flows on record and the penalties of the rules that have new-flows or penalty.
CREATE TABLE flows (
	attachment INTEGER NOT NULL REFERENCES attachments ON DELETE CASCADE,
	rule       TEXT NOT NULL,
	penalties  INTEGER NOT NULL, -- penalties have a row of their own, since they are few and change often
	digest     BLOB NOT NULL,    -- tells whether the row is worth writing again; it may be empty
	body       BLOB NOT NULL,    -- the stored form of snapshots
	PRIMARY KEY (attachment, rule, penalties)
);

-- The last good form of each of weir run's policies.
CREATE TABLE last_good (
	key        TEXT PRIMARY KEY,
	policy     INTEGER NOT NULL REFERENCES policies,
	row_counts TEXT NOT NULL -- of its lists and CSV files, by path, in JSON
) WITHOUT ROWID;
CREATE INDEX last_good_by_policy ON last_good (policy);

CREATE TABLE host_files (
	path TEXT PRIMARY KEY,
	body BLOB NOT NULL
);

-- The files of version 1 that have been taken in, so that none is taken in twice.
CREATE TABLE migrated (
	checksum TEXT PRIMARY KEY
) WITHOUT ROWID;
