// Package live keeps what runs equal to the file with the live changes over it.
//
// A [Log] holds the live changes as entries, by what they are about: the policy, a rule, a pool, or a
// flow or group. An [Editor] turns a [policer.Change] into entries, and brings the running policy up to
// date with them. [Log.Replay] lays all entries over a file's policy.
//
// The two give the same result, because an entry spells out all that its change did to its subject,
// and the same code lays it over either policy. So a change to one flow reads neither the file nor
// any other flow's entries.
package live
