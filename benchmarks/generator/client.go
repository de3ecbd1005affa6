package main

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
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
// It writes them itself, since net/http's client would cost as much as a fast server.
type client struct {
	settings   *settings
	socket     net.Conn
	reader     *bufio.Reader
	request    []byte
	reply      bytes.Buffer
	scope      string
	signingKey []byte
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
	c.request = fmt.Appendf(c.request[:0],
		"POST %s HTTP/1.1\r\nHost: %s\r\nAccept-Encoding: identity\r\nX-Amz-Target: %s\r\n"+
			"Content-Type: "+contentType+"\r\nx-amzn-query-mode: true\r\n"+
			"User-Agent: "+userAgent+"\r\nX-Amz-Date: %s\r\nAuthorization: %s\r\n"+
			"amz-sdk-invocation-id: %s\r\namz-sdk-request: attempt=1\r\nContent-Length: %d\r\n\r\n%s",
		c.settings.Path, c.settings.Host, target, date, c.authorization(date, target, body),
		randomUUID(), len(body), body)
	if _, err := c.socket.Write(c.request); err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err == nil {
		c.reply.Reset()
		_, err = c.reply.ReadFrom(response.Body)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	if response.Close {
		c.close()
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: HTTP %d: %.300s", action, response.StatusCode, c.reply.Bytes())
	}
	return c.reply.Bytes(), nil
}

func (c *client) close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}

func (c *client) authorization(date, target string, body []byte) string {
	if c.scope == "" || c.scope[:8] != date[:8] {
		c.scope = date[:8] + "/us-east-1/sqs/aws4_request"
		c.signingKey = []byte("AWS4" + c.settings.Secret)
		for _, part := range bytes.Split([]byte(c.scope), []byte("/")) {
			c.signingKey = mac(c.signingKey, part)
		}
	}
	canonical := fmt.Appendf(nil,
		"POST\n%s\n\ncontent-type:"+contentType+"\nhost:%s\nx-amz-date:%s\nx-amz-target:%s\n"+
			"x-amzn-query-mode:true\n\n"+signedHeaders+"\n%x",
		c.settings.Path, c.settings.Host, date, target, digest(body))
	signed := fmt.Appendf(nil, "AWS4-HMAC-SHA256\n%s\n%s\n%x", date, c.scope, digest(canonical))
	return fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x",
		c.settings.AccessKeyID, c.scope, signedHeaders, mac(c.signingKey, signed))
}

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

func mac(key, data []byte) []byte {
	hash := hmac.New(sha256.New, key)
	hash.Write(data)
	return hash.Sum(nil)
}

func randomUUID() string {
	a, b := rand.Uint64(), rand.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>52, b<<16>>16)
}

// values finds the string of each member with this name, still escaped. Decoding whole replies
// would double the generator's cost, and no body or handle holds a quotation mark.
func values(reply []byte, name string) (found [][]byte) {
	parts := bytes.Split(reply, []byte(`"`))
	for i := 1; i+2 < len(parts); i += 2 {
		if string(parts[i]) == name && string(bytes.TrimSpace(parts[i+1])) == ":" {
			found = append(found, parts[i+2])
		}
	}
	return found
}
