// Package recipes has only tests. They replay generated traffic through the policies of
// docs/recipes.md, as the page prints them.
package recipes
