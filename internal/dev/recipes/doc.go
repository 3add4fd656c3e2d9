// Package recipes has only tests. They replay generated traffic through the policies of
// docs/recipes.md and docs/attack.md, as the pages print them.
package recipes
