package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"time"
)

// A queue is the one under load. Its methods are the calls to it, each entered in the ledger.
type queue struct {
	sync.Mutex
	url          json.RawMessage
	ledger       *ledger
	report       report
	lastProgress time.Time
}

// A worker owns a connection, and alone sends to its groups, so that their order is defined.
type worker struct {
	client
	firstGroup int
	sends      int
	body       []byte
}

func createQueue(w *worker) (*queue, error) {
	s := w.settings
	request, _ := json.Marshal(map[string]any{"QueueName": s.QueueName, "Attributes": s.Attributes})
	reply, err := w.call("CreateQueue", request)
	if err != nil {
		return nil, err
	}
	var created struct{ QueueUrl json.RawMessage }
	err = json.Unmarshal(reply, &created)
	fifo := s.Attributes["FifoQueue"] == "true"
	return &queue{url: created.QueueUrl, ledger: newLedger(fifo, s.BodyBytes)}, err
}

func (q *queue) send(w *worker, batch int) error {
	group := w.firstGroup + w.sends%w.settings.GroupsPerConnection
	w.sends++
	return q.write(w, "SendMessage", batch, batch > 1, func(request []byte, _ int) []byte {
		request = append(q.ledger.appendBody(append(request, `"MessageBody":"`...), group), '"')
		if q.ledger.fifo {
			const ids = `,"MessageGroupId":"group-%d","MessageDeduplicationId":"%s"`
			request = fmt.Appendf(request, ids, group, randomUUID())
		}
		return request
	})
}

// consume receives once, checks and deletes what came, and says whether anything did.
func (q *queue) consume(w *worker, batch int) (bool, error) {
	const receive = `{"QueueUrl":%s,"MaxNumberOfMessages":%d,"WaitTimeSeconds":0}`
	w.body = fmt.Appendf(w.body[:0], receive, q.url, batch)
	reply, err := q.timed(w, "ReceiveMessage")
	if err != nil {
		return false, err
	}
	for _, body := range values(reply, "Body") {
		q.ledger.check(body)
	}
	handles := values(reply, "ReceiptHandle")
	if len(handles) == 0 {
		return false, nil
	}
	err = q.write(w, "DeleteMessage", len(handles), batch > 1, func(request []byte, i int) []byte {
		return fmt.Appendf(request, `"ReceiptHandle":"%s"`, handles[i])
	})
	q.Lock()
	defer q.Unlock()
	q.report.Deleted += len(handles)
	return true, err
}

func (q *queue) write(
	w *worker, action string, entries int, batched bool, appendEntry func([]byte, int) []byte,
) error {
	w.body = fmt.Appendf(w.body[:0], `{"QueueUrl":%s,`, q.url)
	if batched {
		action += "Batch"
		w.body = append(w.body, `"Entries":[`...)
		for i := range entries {
			w.body = append(appendEntry(fmt.Appendf(w.body, `{"Id":"%d",`, i), i), "},"...)
		}
		w.body[len(w.body)-1] = ']'
	} else {
		w.body = appendEntry(w.body, 0)
	}
	w.body = append(w.body, '}')
	reply, err := q.timed(w, action)
	if err != nil {
		return err
	}
	// Only an entry that failed has a code.
	if batched && (len(values(reply, "Id")) != entries || values(reply, "Code") != nil) {
		return fmt.Errorf("%s: not every entry was acknowledged: %.300s", action, reply)
	}
	q.noteProgress()
	return nil
}

func (q *queue) timed(w *worker, action string) ([]byte, error) {
	defer q.noteTime(action, time.Now())
	return w.call(action, w.body)
}

func (q *queue) noteTime(name string, started time.Time) {
	q.Lock()
	defer q.Unlock()
	q.report.TimesMs[name] = append(q.report.TimesMs[name], time.Since(started).Seconds()*1000)
}

func (q *queue) noteProgress() {
	q.Lock()
	defer q.Unlock()
	q.lastProgress = time.Now()
}

func (q *queue) stalledFor() time.Duration {
	q.Lock()
	defer q.Unlock()
	return time.Since(q.lastProgress)
}

// remove deletes the queue, after noting whatever the server still counts in it.
func (q *queue) remove(w *worker) error {
	request := fmt.Appendf(nil, `{"QueueUrl":%s,"AttributeNames":["All"]}`, q.url)
	reply, err := w.call("GetQueueAttributes", request)
	if err != nil {
		return err
	}
	var found struct{ Attributes map[string]string }
	if err := json.Unmarshal(reply, &found); err != nil {
		return err
	}
	for _, state := range []string{"", "NotVisible", "Delayed"} {
		if count, _ := strconv.Atoi(found.Attributes["ApproximateNumberOfMessages"+state]); count > 0 {
			q.ledger.faults["still in the queue"] += count
		}
	}
	_, err = w.call("DeleteQueue", fmt.Appendf(nil, `{"QueueUrl":%s}`, q.url))
	return err
}
