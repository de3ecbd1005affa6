package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
)

const numberDigits = 16

// A ledger makes the bodies of messages, and checks each delivery against what was sent.
type ledger struct {
	sync.Mutex
	fifo    bool
	padding []byte
	sent    int
	awaited map[int]int // The group of each message that was sent and has not been received.
	latest  map[int]int // The highest number received from each group.
	faults  map[string]int
}

func newLedger(fifo bool, bodyBytes int) *ledger {
	padding := make([]byte, max(0, bodyBytes-numberDigits))
	for i := range padding {
		padding[i] = 'a' + byte(rand.N(26))
	}
	return &ledger{
		fifo: fifo, padding: padding,
		awaited: map[int]int{}, latest: map[int]int{}, faults: map[string]int{},
	}
}

func (l *ledger) appendBody(request []byte, group int) []byte {
	l.Lock()
	defer l.Unlock()
	l.sent++
	l.awaited[l.sent] = group
	return fmt.Appendf(request, "%0*d%s", numberDigits, l.sent, l.padding)
}

func (l *ledger) check(body []byte) {
	l.Lock()
	defer l.Unlock()
	number, _ := strconv.Atoi(string(body[:min(numberDigits, len(body))]))
	group, awaited := l.awaited[number]
	if !awaited {
		l.faults["delivered twice or never sent"]++
		return
	}
	delete(l.awaited, number)
	if len(body) < numberDigits || !bytes.Equal(body[numberDigits:], l.padding) {
		l.faults["body altered"]++
	}
	if l.fifo && number < l.latest[group] {
		l.faults["out of order"]++
	}
	l.latest[group] = max(number, l.latest[group])
}

func (l *ledger) outstanding() int {
	l.Lock()
	defer l.Unlock()
	return len(l.awaited)
}
