package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Oldest is the version of the oldest kernel that weir supports.
const Oldest = "6.1"

// kernelPackages matches the names of each version's packages in Debian 12.
var kernelPackages = map[string]string{
	Oldest: `^linux-image-6\.1\.0-[0-9]+-cloud-amd64$`,
	"6.12": `^linux-image-6\.12\.[0-9]+\+deb12-cloud-amd64$`,
}

// A kernel is an unpacked linux-image package.
type kernel struct{ root, release, image string }

// findKernel takes the kernel from the user's cache, which it fills once.
func findKernel(ctx context.Context, version string) (kernel, error) {
	if kernelPackages[version] == "" {
		return kernel{}, fmt.Errorf("no guest has Linux %s: choose from %v", version, slices.Sorted(maps.Keys(kernelPackages)))
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return kernel{}, err
	}
	root := filepath.Join(cache, "weir", "linux-"+version)
	if k, err := openKernel(root); err == nil {
		return k, nil
	}
	if err := fetchKernel(ctx, version, root); err != nil {
		return kernel{}, fmt.Errorf("no guest kernel: %w; run apt-get update on Debian 12, or unpack its "+
			"linux-image-%s.*-cloud-amd64 into %s with dpkg -x", err, version, root)
	}
	return openKernel(root)
}

func openKernel(root string) (kernel, error) {
	images, _ := filepath.Glob(filepath.Join(root, "boot", "vmlinuz-*"))
	if len(images) != 1 {
		return kernel{}, fmt.Errorf("%s must hold one unpacked kernel package, with boot/vmlinuz-*", root)
	}
	return kernel{root, strings.TrimPrefix(filepath.Base(images[0]), "vmlinuz-"), images[0]}, nil
}

func fetchKernel(ctx context.Context, version, root string) (err error) {
	found, err := output(ctx, "", "apt-cache", "search", "--names-only", kernelPackages[version])
	if err != nil {
		return err
	}
	names := regexp.MustCompile(`(?m)^\S+`).FindAllString(found, -1)
	if len(names) == 0 {
		return fmt.Errorf("apt knows no %s cloud kernel", version)
	}
	newest := slices.MaxFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })

	if err := os.MkdirAll(filepath.Dir(root), 0o755); err != nil {
		return err
	}
	// The rename comes last, so that an interrupted fetch leaves no half kernel in the cache.
	work, err := os.MkdirTemp(filepath.Dir(root), "fetch-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	const unpack = `apt-get download "$0" && dpkg -x "$0"_*.deb root`
	if _, err := output(ctx, work, "sh", "-c", unpack, newest); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(work, "root"), root); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil // Another run fetched it meanwhile.
}
