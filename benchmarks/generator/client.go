package main

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"math/rand/v2"
	"net"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"
)

const (
	contentType   = "application/x-amz-json-1.0"
	signedHeaders = "content-type;host;x-amz-date;x-amz-target;x-amzn-query-mode"
	userAgent     = "Boto3/1.45.10 md/Botocore#1.45.10 ua/2.1 os/linux#6.1.0 md/arch#x86_64 " +
		"lang/python#3.11.7 md/pyimpl#CPython m/D,Z,b,g cfg/retry-mode#legacy Botocore/1.45.10"
	callLimit = 2 * time.Minute
)

// A client is one connection, which sends signed requests with the headers that boto3 sends.
// It speaks HTTP itself, since net/http's client would cost as much as a fast server.
type client struct {
	settings *settings
	socket   net.Conn
	reader   *bufio.Reader
	request  []byte
	reply    bytes.Buffer
	scope    string
	signer   hash.Hash
	signed   []byte
}

// call returns the body of the reply, which is valid until the next call.
func (c *client) call(action string, body []byte) ([]byte, error) {
	if c.socket == nil {
		socket, err := net.DialTimeout("tcp", c.settings.Address, callLimit)
		if err != nil {
			return nil, err
		}
		c.socket, c.reader = socket, bufio.NewReaderSize(socket, 32<<10)
	}
	now := time.Now()
	c.socket.SetDeadline(now.Add(callLimit))
	date, target := now.UTC().Format("20060102T150405Z"), "AmazonSQS."+action
	c.request = appendAll(c.request[:0],
		"POST ", c.settings.Path, " HTTP/1.1\r\nHost: ", c.settings.Host,
		"\r\nAccept-Encoding: identity\r\nX-Amz-Target: ", target,
		"\r\nContent-Type: ", contentType, "\r\nx-amzn-query-mode: true\r\nUser-Agent: ", userAgent,
		"\r\nX-Amz-Date: ", date, "\r\nAuthorization: AWS4-HMAC-SHA256 Credential=",
		c.settings.AccessKeyID, "/", c.scopeOn(date[:8]), ", SignedHeaders=", signedHeaders,
		", Signature=", c.signature(date, target, body), "\r\namz-sdk-invocation-id: ", randomUUID(),
		"\r\namz-sdk-request: attempt=1\r\nContent-Length: ", strconv.Itoa(len(body)), "\r\n\r\n")
	c.request = append(c.request, body...)
	if _, err := c.socket.Write(c.request); err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	status, err := c.readReply()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	if status != 200 {
		return nil, fmt.Errorf("%s: HTTP %d: %.300s", action, status, c.reply.Bytes())
	}
	return c.reply.Bytes(), nil
}

func (c *client) readReply() (status int, err error) {
	line, err := c.reader.ReadSlice('\n')
	if err != nil {
		return 0, err
	}
	if len(line) < 12 || !bytes.HasPrefix(line, []byte("HTTP/1.")) {
		return 0, fmt.Errorf("the reply is not HTTP: %q", line)
	}
	status, _ = strconv.Atoi(string(line[9:12]))
	length, chunked, closes := -1, false, line[7] == '0'
	for len(line) > 2 {
		if line, err = c.reader.ReadSlice('\n'); err != nil {
			return 0, err
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimSpace(value); {
		case is(name, "content-length"):
			length, _ = strconv.Atoi(string(value))
		case is(name, "transfer-encoding"):
			chunked = is(value, "chunked")
		case is(name, "connection"):
			closes = is(value, "close")
		}
	}
	c.reply.Reset()
	switch {
	case chunked:
		if _, err = c.reply.ReadFrom(httputil.NewChunkedReader(c.reader)); err == nil {
			_, err = c.reader.ReadSlice('\n') // The empty trailer.
		}
	case length >= 0:
		_, err = io.CopyN(&c.reply, c.reader, int64(length))
	default:
		closes = true
		_, err = c.reply.ReadFrom(c.reader)
	}
	if closes {
		c.close()
	}
	return status, err
}

func is(word []byte, wanted string) bool {
	return len(word) == len(wanted) && bytes.EqualFold(word, []byte(wanted))
}

func (c *client) close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}

// scopeOn also derives the day's signing key.
func (c *client) scopeOn(day string) string {
	if !strings.HasPrefix(c.scope, day) {
		c.scope = day + "/us-east-1/sqs/aws4_request"
		c.signer = hmac.New(sha256.New, []byte("AWS4"+c.settings.Secret))
		for _, part := range strings.Split(c.scope, "/") {
			c.signer.Write([]byte(part))
			c.signer = hmac.New(sha256.New, c.signer.Sum(nil))
		}
	}
	return c.scope
}

func (c *client) signature(date, target string, body []byte) string {
	c.signed = appendAll(c.signed[:0],
		"POST\n", c.settings.Path, "\n\ncontent-type:", contentType, "\nhost:", c.settings.Host,
		"\nx-amz-date:", date, "\nx-amz-target:", target, "\nx-amzn-query-mode:true\n\n",
		signedHeaders, "\n", digest(body))
	c.signed = appendAll(c.signed[:0],
		"AWS4-HMAC-SHA256\n", date, "\n", c.scopeOn(date[:8]), "\n", digest(c.signed))
	c.signer.Reset()
	c.signer.Write(c.signed)
	return hex.EncodeToString(c.signer.Sum(nil))
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func appendAll(to []byte, parts ...string) []byte {
	for _, part := range parts {
		to = append(to, part...)
	}
	return to
}

func randomUUID() string {
	a, b := rand.Uint64(), rand.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>52, b<<16>>16)
}

// values finds the string of each member with this name, still escaped. Decoding whole replies
// would double the generator's cost, and no body or handle holds a quotation mark.
func values(reply []byte, name string) (found [][]byte) {
	quote := []byte(`"`)
	key := []byte(`"` + name + `"`)
	for len(reply) > 0 {
		var between, value []byte
		_, reply, _ = bytes.Cut(reply, key)
		between, reply, _ = bytes.Cut(reply, quote)
		value, reply, _ = bytes.Cut(reply, quote)
		if string(bytes.TrimSpace(between)) == ":" {
			found = append(found, value)
		}
	}
	return found
}
