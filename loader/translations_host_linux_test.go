//go:build !guest

package loader

import "testing"

func TestNftablesTranslations(t *testing.T) { checkTranslations(t, "nft") }

func TestHashlimitTranslations(t *testing.T) { checkTranslations(t, "iptables") }
