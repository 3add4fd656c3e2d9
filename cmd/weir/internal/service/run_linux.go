package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/loader"
)

// lookEvery finds what no event tells of, such as a TC program that was detached.
const lookEvery = 5 * time.Second

type service struct {
	*crew
	links   *linkWatch
	reloads metrics.Reloads
	// openReloads counts the reloads whose policy was good, and whose outcome is not known yet.
	openReloads uint64
	// unreadable says that the files now hold no valid policy.
	unreadable bool
	published  atomic.Pointer[state]
}

// Run keeps the policy on the interfaces until ctx ends or a signal stops it. SIGHUP
// reloads, and SIGUSR2 stops it as if under Keep, for a restart that loses nothing.
// If it fails to start, the interfaces are as they were.
func Run(ctx context.Context, config Config) error {
	hangups, handover := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, unix.SIGHUP)
	signal.Notify(handover, unix.SIGUSR2)
	ctx, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGUSR2)
	defer stop()
	// A log reader that goes away, as in `weir run | tee` under Ctrl-C, must not cut the detaching short.
	signal.Ignore(unix.SIGPIPE)

	files := &source{load: config.Load, log: config.Log}
	policy, err := files.policy(ctx)
	if ctx.Err() != nil {
		config.Log.Info("stopping before the policy was read")
		return nil
	}
	if err != nil {
		return err
	}
	s := &service{crew: newCrew(config)}
	s.want(policy)
	if err := checkPrivileges(); err != nil {
		return err
	}
	var listener net.Listener
	if s.MetricsAddress != "" {
		if listener, err = net.Listen("tcp", s.MetricsAddress); err != nil {
			return fmt.Errorf("%w; give --metrics a free address of this host, such as 127.0.0.1:9477", err)
		}
		defer listener.Close()
	}
	// Subscribe before the first look, so that no interface slips between the two.
	if s.links, err = subscribeToLinks(); err != nil {
		return err
	}
	defer s.links.socket.Close()
	go s.links.relay()

	if err := s.start(ctx); err != nil {
		return errors.Join(err, s.disband(false))
	}
	if listener != nil {
		server := metrics.NewServer(s.Version, s.snapshot, s.Log)
		defer server.Close()
		go s.serveMetrics(server, listener)
	}
	s.Log.Info("ready", "version", s.Version, "interfaces", len(s.keepers))
	s.notify(daemon.SdNotifyReady)

	readings := make(chan reading)
	go files.follow(ctx, hangups, func() { s.notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec()) }, readings)
	s.loop(ctx, readings)

	s.notify(daemon.SdNotifyStopping)
	stop() // It has delivered the signal to every channel when it returns.
	keep := s.Keep || len(handover) > 0
	s.Log.Info("stopping", "keep", keep)
	return s.disband(!keep)
}

// checkPrivileges fails now, and not when the first interface appears.
func checkPrivileges() error {
	attachments, err := loader.List()
	for _, attachment := range attachments {
		_ = attachment.Close() // Nothing was written through it.
	}
	return err
}

// start fails if another weir run has one of the interfaces, or if there are interfaces and none
// takes the policy. One bad interface among many is no reason to leave the rest unpoliced.
func (s *service) start(ctx context.Context) error {
	recruits, err := s.muster()
	if err != nil {
		return err
	}
	for i, k := range recruits {
		if err := k.reserve(); err != nil {
			for _, k := range recruits[:i] {
				_ = k.release(false) // Only detaching can fail.
			}
			return err
		}
	}
	for _, k := range recruits {
		s.employ(k)
	}
	for !s.progress().settled && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.reported:
		case <-s.links.changed:
			s.look()
		}
	}
	if p := s.progress(); p.refusal != nil && p.settled && p.lockedOut == nil && s.proven.Load() == nil {
		return p.refusal
	}
	for _, name := range s.absent() {
		s.Log.Warn("no such interface yet", "interface", name)
	}
	if len(s.keepers) == 0 {
		s.Log.Warn("nothing is policed until a selected interface appears")
	}
	s.takeStock()
	return nil
}

func (s *service) loop(ctx context.Context, readings <-chan reading) {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	var heartbeat <-chan time.Time
	if limit, _ := daemon.SdWatchdogEnabled(false); limit > 0 {
		heartbeat = time.Tick(limit / 3)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-heartbeat:
			s.notify(daemon.SdNotifyWatchdog)
		case <-s.links.changed:
			s.look()
		case <-look.C:
			s.look()
		case r := <-readings:
			s.reload(r)
		case <-s.reported:
		}
		s.takeStock()
	}
}

// look gives each selected interface a keeper, and wakes those whose interface has had an event.
func (s *service) look() {
	for index := range s.links.takeTouched() {
		if k := s.keepers[index]; k != nil {
			nudge(k.wakeUps)
		}
	}
	recruits, err := s.muster()
	if err != nil {
		s.Log.Warn("will look again", "error", err)
	}
	for _, k := range recruits {
		s.employ(k)
	}
}

// takeStock tells the log, the scrapes and systemd what the keepers have reported.
func (s *service) takeStock() {
	before := len(s.keepers)
	for _, err := range s.forgetEnded() {
		s.Log.Error("cannot detach", "error", err)
	}
	if len(s.keepers) < before {
		s.look() // An interface may have come back while its keeper was leaving.
	}
	s.logRefusals()
	if p := s.progress(); p.settled {
		s.concludeReloads(cmp.Or(p.refusal, p.lockedOut))
	}
	s.publish()
}

func (s *service) serveMetrics(server *http.Server, listener net.Listener) {
	s.Log.Info("serving metrics", "address", listener.Addr().String())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		s.Log.Error("metrics are no longer served", "error", err)
	}
}

// notify does nothing unless systemd started the process.
func (s *service) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.Log.Warn("cannot notify systemd", "error", err)
	}
}
