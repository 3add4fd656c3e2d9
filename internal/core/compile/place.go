package compile

import "github.com/weir/weir/internal/core/table"

// A Place is where a key's hash sends it.
type Place struct {
	// Set is the index of the set's header, and Home the way that the flow takes if it can.
	Set, Home int
	Tag       uint8
}

// PlaceOf hashes with NH, as UMAC does, so that colliding keys cannot be chosen without the seed.
func (r *Rule) PlaceOf(key *table.Key, seed *Seed) Place {
	hash := mix(key.Words[0], seed[0])
	if key.Words[1] != 0 {
		hash += mix(key.Words[1], seed[1])
	}
	if r.Key.Long {
		hash += mix(key.Words[2], seed[2]) + mix(key.Words[3], seed[3]) + mix(key.Words[4], seed[4])
	}
	hash = (hash ^ hash>>32) * 0x9e3779b97f4a7c15
	home := uint64(uint32(hash>>32^hash)) * table.Ways
	return Place{
		Set:  table.HeaderIndex(int(hash >> 32 * uint64(r.Sets) >> 32)),
		Home: 1 + int(home>>32),
		// Zero is the tag of a free way.
		Tag: 1 + uint8(uint64(uint32(home))*255>>32),
	}
}

func mix(word, secret uint64) uint64 {
	return uint64(uint32(word)+uint32(secret)) * uint64(uint32(word>>32)+uint32(secret>>32))
}
