//go:build guest

package loader

import "testing"

// Only the guest's kernel is sure to have tc police.
func TestPoliceTranslations(t *testing.T) { checkTranslations(t, "tc") }
