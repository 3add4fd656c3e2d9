//go:build !guest

package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// suspended is an export that blocks this many addresses, from 192.0.2.1 up.
func suspended(rows int) string {
	text := "flow,block\n"
	for i := range rows {
		text += fmt.Sprintf("192.0.2.%d,true\n", i+1)
	}
	return text
}

// saveExport writes a policy.yaml whose overrides are in plans.csv.
func (h *host) saveExport(text string) {
	h.t.Helper()
	h.save("plans.csv", text)
	h.save("policy.yaml", tenPackets("clients")+"    overrides-file: plans.csv\n")
}

func (h *host) expectBlockedRows(want int) {
	h.t.Helper()
	if got := strings.Count(h.sh("weir show eth0"), "192.0.2."); got != want {
		h.t.Errorf("%d rows are in force, want %d", got, want)
	}
}

func TestRunReloadsAnExportThatNeverRests(t *testing.T) {
	h := newHost(t)
	h.saveExport(suspended(1))
	d := h.start(runPolicy + "eth0")
	rows := 1
	h.eventually("three reloads while the export keeps changing", func() bool {
		rows = rows%15 + 1
		h.save("plans.csv", suspended(rows))
		time.Sleep(100 * time.Millisecond)
		return strings.Count(d.log(), "msg=updated") >= 3
	})
}

func TestRunWaitsForTheWriterOfAnExport(t *testing.T) {
	h := newHost(t)
	h.saveExport(suspended(10))
	path := filepath.Join(h.dir, "plans.csv")
	h.sh("chmod 644 plans.csv; chown 65534 plans.csv")
	d := h.start(unitConfinement(h) + " " + runPolicy + "eth0")

	file, err := os.Create(path)
	h.must(err)
	whole, part := suspended(11), suspended(4)
	fmt.Fprint(file, part)
	time.Sleep(time.Second) // Four polls go by.
	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	d.expectLog("is still being written", 1)
	h.expectBlockedRows(10)

	fmt.Fprint(file, whole[len(part):])
	h.must(file.Close())
	d.expectLog("msg=reloaded", 1)
	h.expectBlockedRows(11)
}

func TestRunHoldsBackAFileThatLostManyRows(t *testing.T) {
	h := newHost(t)
	h.saveExport(suspended(101))
	const line = runPolicy + withState + "eth0"
	d := h.start(line)
	h.save("plans.csv", suspended(40))
	d.expectLog(`level=WARN msg="reload held back`, 1)
	d.expectLog("went from 101 rows to 40", 1)
	h.expectBlockedRows(101)
	h.expectMetric(`weir_file_failed{file="policy.yaml"}`, 1)
	h.expectOutput("weir status eth0", "went from 101 rows to 40")
	h.expectMetric(warningSeries("ingress", "held_back"), 1)

	h.save("plans.csv", suspended(100))
	d.expectLog("msg=reloaded", 1)
	h.expectOutput(`echo "$(weir status eth0 | grep -c warning) warnings"`, "0 warnings")
	h.expectBlockedRows(100)

	h.save("plans.csv", suspended(40))
	d.stop(syscall.SIGTERM)
	d = h.start(line)
	d.expectLog("policy held back", 1)
	h.expectBlockedRows(100)
	h.expectOutput("weir status eth0 --json", `"kind": "held_back"`)

	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	d.expectLog("msg=reloaded", 1)
	h.expectBlockedRows(40)
	h.expectMetric(`weir_file_failed{file="policy.yaml"}`, 0)

	h.save("policy.yaml", tenPackets("clients")+"    overrides-file: {path: plans.csv, min-rows: 0}\n")
	d.expectLog("msg=reloaded", 2)
	h.save("plans.csv", suspended(2))
	d.expectLog("msg=reloaded", 3)
	h.expectBlockedRows(2)
}

func TestRunHoldsBackAListThatLostManyRows(t *testing.T) {
	h := newHost(t)
	h.sh("seq -f 192.0.2.%g 100 >list")
	d := h.start("weir run eth0 --src @list --block")
	h.sh("sed -i '51,$d' list")
	d.expectLog("went from 100 rows to 50", 1)
	h.expectDelivered("192.0.2.100", 0)
}

func TestRunReloadsAPoolsFile(t *testing.T) {
	h := newHost(t)
	h.save("towers.csv", "name,total\nnorth,400/s\n")
	h.save("policy.yaml", tenPackets("clients")+"    pools-file: towers.csv\n")
	h.start(runPolicy + "eth0")
	h.save("towers.csv", "name,total\nnorth,300/s\n")
	h.eventually("the new total", func() bool { return strings.Contains(h.sh("weir show eth0"), "total: 300pps") })
}
