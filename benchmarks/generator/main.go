// The load generator, which benchmarks/load.py builds and drives.
//
// It reads settings as a line of JSON and creates a queue. Each further line is a turn. It answers
// every line with a report, and ends at the first error or at the end of its input.
package main

import (
	"encoding/json"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// How long nothing may arrive before the missing messages count as lost.
const drainPatience = 5 * time.Second

type settings struct {
	Address, Host, Path, AccessKeyID, Secret, QueueName string
	Attributes                                          map[string]string
	Connections, GroupsPerConnection, BodyBytes         int
}

// A turn fills the queue to Waiting, cycles for Seconds, and drains it to Waiting again.
type turn struct {
	Batch, Waiting int
	Seconds        float64
	PerS           int  // Cycles fall due at this rate. At 0, each follows its connection's last.
	Remove         bool // Audit and delete the queue, instead of all that.
}

type report struct {
	Deleted  int                  `json:"deleted"`
	ElapsedS float64              `json:"elapsed_s"`
	TimesMs  map[string][]float64 `json:"times_ms,omitempty"`
	Faults   map[string]int       `json:"faults,omitempty"`
	Error    string               `json:"error,omitempty"`
}

func main() {
	// More threads would spin on the server's cores, and a small heap be collected too often.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(800)
	output := json.NewEncoder(os.Stdout)
	if err := serve(json.NewDecoder(os.Stdin), output); err != io.EOF {
		output.Encode(report{Error: err.Error()})
		os.Exit(1)
	}
}

func serve(input *json.Decoder, output *json.Encoder) error {
	var s settings
	if err := input.Decode(&s); err != nil {
		return err
	}
	workers := make([]*worker, s.Connections)
	for i := range workers {
		workers[i] = &worker{client: client{settings: &s}, firstGroup: i * s.GroupsPerConnection}
	}
	q, err := createQueue(workers[0])
	for err == nil {
		output.Encode(q.report)
		var t turn
		if err := input.Decode(&t); err != nil {
			return err
		}
		q.report = report{TimesMs: map[string][]float64{}, Faults: q.ledger.faults}
		if t.Remove {
			err = q.remove(workers[0])
		} else {
			err = t.take(q, workers)
		}
		// A server may close connections that idle until the next turn.
		for _, w := range workers {
			w.close()
		}
	}
	return err
}

func (t turn) take(q *queue, workers []*worker) error {
	cycles := t.closedLoop
	if t.PerS > 0 {
		// Connecting is no part of a cycle's latency.
		for _, w := range workers {
			if _, err := w.call("ListQueues", []byte("{}")); err != nil {
				return err
			}
		}
		cycles = t.openLoop
	}
	started := time.Now()
	q.noteProgress()
	for _, stage := range []func(*queue) func(*worker) error{t.fill, cycles, t.drain} {
		if err := together(workers, stage(q)); err != nil {
			return err
		}
	}
	q.report.ElapsedS = time.Since(started).Seconds()
	if missing := q.ledger.outstanding() - t.Waiting; missing > 0 {
		q.ledger.faults["never received"] = missing
	}
	return nil
}

func (t turn) fill(q *queue) func(*worker) error {
	var missing atomic.Int64
	missing.Store(int64(t.Waiting - q.ledger.outstanding()))
	return func(w *worker) (err error) {
		for err == nil {
			batch := min(t.Batch, int(missing.Add(-int64(t.Batch)))+t.Batch)
			if batch <= 0 {
				break
			}
			err = q.send(w, batch)
		}
		return err
	}
}

func (t turn) closedLoop(q *queue) func(*worker) error {
	started := time.Now()
	return func(w *worker) (err error) {
		for err == nil && time.Since(started).Seconds() < t.Seconds {
			if err = q.send(w, t.Batch); err == nil {
				_, err = q.consume(w, t.Batch)
			}
		}
		return err
	}
}

// openLoop times a cycle from when it fell due, so that a stall counts against all that it delays.
func (t turn) openLoop(q *queue) func(*worker) error {
	dueTimes := make(chan time.Time, int(t.Seconds*float64(t.PerS)))
	go func() {
		started := time.Now()
		for i := range cap(dueTimes) {
			time.Sleep(time.Until(started.Add(time.Duration(i) * time.Second / time.Duration(t.PerS))))
			dueTimes <- time.Now() // The timer's own lateness is not the server's.
		}
		close(dueTimes)
	}()
	return func(w *worker) error {
		for due := range dueTimes {
			if err := q.send(w, t.Batch); err != nil {
				return err
			}
			q.noteTime("send", due)
			if _, err := q.consume(w, t.Batch); err != nil {
				return err
			}
			q.noteTime("cycle", due)
		}
		return nil
	}
}

func (t turn) drain(q *queue) func(*worker) error {
	return func(w *worker) error {
		for q.ledger.outstanding() > t.Waiting && q.stalledFor() < drainPatience {
			if found, err := q.consume(w, t.Batch); err != nil {
				return err
			} else if !found && q.ledger.outstanding() > t.Waiting {
				time.Sleep(2 * time.Millisecond)
			}
		}
		return nil
	}
}

func together(workers []*worker, work func(*worker) error) error {
	results := make(chan error, len(workers))
	for _, w := range workers {
		go func() { results <- work(w) }()
	}
	for range workers {
		if err := <-results; err != nil {
			return err
		}
	}
	return nil
}
