package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/loader"
)

const (
	pollFilesEvery = 250 * time.Millisecond
	// lookEvery finds what no event tells of, such as a TC program that was detached.
	lookEvery = 5 * time.Second
)

type service struct {
	keeper
	source  source
	reloads metrics.Reloads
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

	s := &service{keeper: keeper{Config: config, ports: map[string]*port{}}, source: source{load: config.Load}}
	var err error
	if s.wanted, err = s.source.policy(); err != nil {
		return err
	}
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
	links, err := subscribeToLinks()
	if err != nil {
		return err
	}
	defer links.socket.Close()
	go links.relay()

	if err := s.start(ctx); err != nil {
		return err
	}
	if listener != nil {
		server := metrics.NewServer(s.Version, s.snapshot, s.Log)
		defer server.Close()
		go s.serveMetrics(server, listener)
	}
	s.Log.Info("ready", "version", s.Version, "interfaces", len(s.ports))
	s.notify(daemon.SdNotifyReady)

	s.loop(ctx, links.changed, hangups)

	s.notify(daemon.SdNotifyStopping)
	stop() // It has delivered the signal to every channel when it returns.
	keep := s.Keep || len(handover) > 0
	s.Log.Info("stopping", "keep", keep)
	return s.release(!keep)
}

// checkPrivileges fails now, and not when the first interface appears.
func checkPrivileges() error {
	attachments, err := loader.List()
	for _, attachment := range attachments {
		_ = attachment.Close() // Nothing was written through it.
	}
	return err
}

// start fails if there are interfaces and none takes the policy. One bad interface among
// many is no reason to leave the rest unpoliced.
func (s *service) start(ctx context.Context) error {
	if err := s.reconcile(ctx); err != nil {
		return err
	}
	if err := s.refusal(); err != nil && s.proven == nil {
		return err
	}
	for _, name := range s.absent() {
		s.Log.Warn("no such interface yet", "interface", name)
	}
	if len(s.ports) == 0 {
		s.Log.Warn("nothing is policed until a selected interface appears")
	}
	s.publish()
	return nil
}

func (s *service) loop(ctx context.Context, linksChanged <-chan struct{}, hangups <-chan os.Signal) {
	pollFiles, look := time.NewTicker(pollFilesEvery), time.NewTicker(lookEvery)
	defer pollFiles.Stop()
	defer look.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-linksChanged:
			s.look(ctx)
		case <-look.C:
			s.look(ctx)
		case <-hangups:
			s.reload(ctx, true)
		case <-pollFiles.C:
			if s.source.changed() {
				s.reload(ctx, false)
			}
		}
	}
}

func (s *service) look(ctx context.Context) {
	if err := s.reconcile(ctx); err != nil {
		s.Log.Warn("will look again", "error", err)
	}
	s.publish()
}

// reload leaves the interfaces alone when a file was only touched, unless it is forced:
// a configuration tool's routine run should not lift a block that was set by hand.
func (s *service) reload(ctx context.Context, forced bool) {
	s.notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	defer s.notify(daemon.SdNotifyReady)

	policy, err := s.source.policy()
	s.unreadable = err != nil
	if err == nil {
		if forced || !reflect.DeepEqual(policy, s.wanted) {
			s.want(policy)
		}
		err = errors.Join(s.reconcile(ctx), s.refusal())
	}
	s.reloads.Total++
	if s.reloads.LastFailed = err != nil; err != nil {
		s.reloads.Failures++
	}
	s.publish()
	if err != nil {
		s.Log.Error("reload failed; the last good policy stays", "error", err)
		return
	}
	s.Log.Info("reloaded", "rules", len(policy.Rules))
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
