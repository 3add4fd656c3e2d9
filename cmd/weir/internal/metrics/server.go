package metrics

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	requestTimeout = 5 * time.Second
	scrapeTimeout  = 30 * time.Second
	// idleTimeout outlasts the usual scrape intervals, so that Prometheus keeps its connection.
	idleTimeout    = 2 * time.Minute
	maxScrapes     = 4
	maxHeaderBytes = 16 << 10
)

// NewServer returns a server that answers GET /metrics, and nothing else, from snapshot.
// Several scrapes may call snapshot at once.
func NewServer(version string, snapshot func() Snapshot, log *slog.Logger) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{version, snapshot},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog:            errorLog,
		MaxRequestsInFlight: maxScrapes,
		Timeout:             scrapeTimeout,
	}))
	return &http.Server{
		Handler:        routes,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   scrapeTimeout + requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       errorLog,
	}
}
