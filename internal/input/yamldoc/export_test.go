package yamldoc

const MaxTextValues, MaxTreeValues, MaxTreeBytes = maxTextValues, maxTreeValues, maxTreeBytes

func Pieces(text string) int { return len(cutLongLists(text).pieces) }

func MostAtOnce(text string) int {
	values, _ := cutLongLists(text).mostAtOnce()
	return values
}
