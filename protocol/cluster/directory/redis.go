package directory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/berth-sh/berth/protocol/cluster"
)

// callTimeout bounds one call, retries included.
const callTimeout = 3 * time.Second

// The keys of one script share a hash tag, as Redis Cluster requires.

// hostKeys are a hash of hosts by id, and a sorted set of their ids by deadline.
var hostKeys = []string{"berth:{hosts}:info", "berth:{hosts}:deadlines"}

func leaseKey(session string) string  { return "berth:{session:" + session + "}:lease" }
func changeKey(session string) string { return "berth:{session:" + session + "}:change" }

// dropExpiredHosts starts a script on hostKeys, and sets now by Redis's clock.
const dropExpiredHosts = `
	local time = redis.call('TIME')
	local now = time[1] * 1000 + math.floor(time[2] / 1000)
	for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
		redis.call('HDEL', KEYS[1], id)
		redis.call('ZREM', KEYS[2], id)
	end`

// go-redis repeats a command whose answer was lost, so every script is safe to run twice.
var (
	announceScript = redis.NewScript(dropExpiredHosts + `
		redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
		return redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])`)
	withdrawScript = redis.NewScript(`
		redis.call('HDEL', KEYS[1], ARGV[1])
		return redis.call('ZREM', KEYS[2], ARGV[1])`)
	hostsScript = redis.NewScript(dropExpiredHosts + `
		return redis.call('HVALS', KEYS[1])`)

	claimScript = redis.NewScript(`
		local holder = redis.call('GET', KEYS[1])
		if holder and holder ~= ARGV[1] then return holder end
		redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
		return ARGV[1]`)
	renewScript = redis.NewScript(`
		if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
		return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)
	releaseScript = redis.NewScript(`
		if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
		return redis.call('DEL', KEYS[1])`)

	// Revisions are compared as padded text, since Lua's numbers cannot hold them all.
	publishScript = redis.NewScript(`
		local last = redis.call('HGET', KEYS[1], 'revision')
		if not last or last <= ARGV[1] then
			redis.call('HSET', KEYS[1], 'revision', ARGV[1], 'change', ARGV[2])
			redis.call('PEXPIRE', KEYS[1], ARGV[3])
		end
		return redis.call('PUBLISH', ARGV[4], ARGV[2])`)
)

type redisDirectory struct {
	client    redis.UniversalClient
	timeout   time.Duration // of one call
	address   string
	passwords []string
	channel   string

	open       context.Context // ends at Close
	markClosed context.CancelFunc
}

// call runs step within the timeout, and names the verb and the server in its error.
func (r *redisDirectory) call(ctx context.Context, verb string, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	err := step(ctx)
	if err == nil {
		return nil
	}
	// A server that does not know a command quotes its arguments.
	for _, password := range r.passwords {
		if password != "" && strings.Contains(err.Error(), password) {
			err = errors.New(strings.ReplaceAll(err.Error(), password, "xxxxx"))
		}
	}
	return fmt.Errorf("%s: Redis at %s: %w", verb, r.address, err)
}

// run is call for one script, whose answer carries call's error.
func (r *redisDirectory) run(ctx context.Context, verb string, s *redis.Script, keys []string, args ...any) *redis.Cmd {
	var answer *redis.Cmd
	err := r.call(ctx, verb, func(ctx context.Context) error {
		answer = s.Run(ctx, r.client, keys, args...)
		return answer.Err()
	})
	answer.SetErr(err)
	return answer
}

func (r *redisDirectory) Announce(ctx context.Context, host Host, ttl time.Duration) error {
	if err := checkHost(host, ttl); err != nil {
		return err
	}
	info, _ := json.Marshal(host) // it holds only text, numbers and booleans
	return r.run(ctx, "announce host", announceScript, hostKeys, host.ID, info, ttl.Milliseconds()).Err()
}

func (r *redisDirectory) Withdraw(ctx context.Context, host string) error {
	return r.run(ctx, "withdraw host", withdrawScript, hostKeys, host).Err()
}

func (r *redisDirectory) Hosts(ctx context.Context) (hosts []Host, err error) {
	infos, err := r.run(ctx, "list hosts", hostsScript, hostKeys).StringSlice()
	for _, info := range infos {
		// One unreadable entry must not hide every other host.
		var host Host
		if json.Unmarshal([]byte(info), &host) == nil {
			hosts = append(hosts, host)
		}
	}
	sortByID(hosts)
	return hosts, err
}

func (r *redisDirectory) Claim(ctx context.Context, session, host string, ttl time.Duration) (string, error) {
	if err := checkLease(session, host, ttl); err != nil {
		return "", err
	}
	return r.run(ctx, "claim lease", claimScript, []string{leaseKey(session)}, host, ttl.Milliseconds()).Text()
}

func (r *redisDirectory) Renew(ctx context.Context, session, host string, ttl time.Duration) (bool, error) {
	if err := checkLease(session, host, ttl); err != nil {
		return false, err
	}
	return r.run(ctx, "renew lease", renewScript, []string{leaseKey(session)}, host, ttl.Milliseconds()).Bool()
}

func (r *redisDirectory) Release(ctx context.Context, session, host string) error {
	return r.run(ctx, "release lease", releaseScript, []string{leaseKey(session)}, host).Err()
}

func (r *redisDirectory) Lookup(ctx context.Context, sessions ...string) ([]Route, error) {
	// Unlike GET and HGET, these do not report a missing key as an error, which would hide real ones.
	holders, changes := make([]*redis.SliceCmd, len(sessions)), make([]*redis.SliceCmd, len(sessions))
	err := r.call(ctx, "look up sessions", func(ctx context.Context) error {
		_, err := r.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for i, session := range sessions {
				holders[i] = pipe.MGet(ctx, leaseKey(session))
				changes[i] = pipe.HMGet(ctx, changeKey(session), "change")
			}
			return nil
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	routes := make([]Route, len(sessions))
	for i := range routes {
		routes[i].Holder = onlyValue(holders[i])
		routes[i].Change, _ = decodeChange(onlyValue(changes[i]))
	}
	return routes, nil
}

func onlyValue(answer *redis.SliceCmd) (text string) {
	if values := answer.Val(); len(values) == 1 {
		text, _ = values[0].(string)
	}
	return text
}

// decodeChange takes an unreadable change for a lost one.
func decodeChange(text string) (Change, bool) {
	var change Change
	if json.Unmarshal([]byte(text), &change) != nil || checkChange(change) != nil {
		return Change{}, false
	}
	return change, true
}

func (r *redisDirectory) Publish(ctx context.Context, change Change) error {
	if err := checkChange(change); err != nil {
		return err
	}
	text, _ := json.Marshal(change) // it holds only text and a number
	revision := fmt.Sprintf("%019d", change.Revision)
	keys := []string{changeKey(change.Session)}
	return r.run(ctx, "publish change", publishScript, keys, revision, text, ChangeTTL.Milliseconds(), r.channel).Err()
}

func (r *redisDirectory) Close() error {
	r.markClosed()
	if err := r.client.Close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}

const resubscribeDelay = 250 * time.Millisecond

func (r *redisDirectory) Watch(ctx context.Context, seen func(Change)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()
	for ctx.Err() == nil {
		r.subscribe(ctx, seen)
		_ = cluster.Sleep(ctx, resubscribeDelay)
	}
}

// subscribe passes on changes until ctx ends, or its connection breaks or ignores a ping.
func (r *redisDirectory) subscribe(ctx context.Context, seen func(Change)) {
	subscription := r.client.Subscribe(ctx, r.channel)
	defer subscription.Close()
	// Cancelling a context does not interrupt a read.
	defer context.AfterFunc(ctx, func() { subscription.Close() })()
	for pinged := false; ctx.Err() == nil; {
		received, err := subscription.ReceiveTimeout(ctx, callTimeout)
		pinged = errors.Is(err, os.ErrDeadlineExceeded) && !pinged
		if pinged {
			err = subscription.Ping(ctx)
		}
		if err != nil {
			return
		}
		if message, ok := received.(*redis.Message); ok {
			if change, ok := decodeChange(message.Payload); ok {
				seen(change)
			}
		}
	}
}

// A counter is a sorted set of members by deadline. The key lasts as long as its last member.
const dropExpiredMembers = `
	local time = redis.call('TIME')
	local now = time[1] * 1000 + math.floor(time[2] / 1000)
	for _, key in ipairs(KEYS) do redis.call('ZREMRANGEBYSCORE', key, '-inf', now) end`

var (
	// ARGV is the ttl, a limit for each key, and the members.
	takeScript = redis.NewScript(dropExpiredMembers + `
		for i, key in ipairs(KEYS) do
			local limit, new = tonumber(ARGV[i + 1]), 0
			if limit > 0 then
				for m = #KEYS + 2, #ARGV do
					if not redis.call('ZSCORE', key, ARGV[m]) then new = new + 1 end
				end
			end
			if new > 0 and redis.call('ZCARD', key) + new > limit then return i - 1 end
		end
		for _, key in ipairs(KEYS) do
			for m = #KEYS + 2, #ARGV do redis.call('ZADD', key, now + ARGV[1], ARGV[m]) end
			if redis.call('PTTL', key) < tonumber(ARGV[1]) then redis.call('PEXPIRE', key, ARGV[1]) end
		end
		return -1`)
	giveScript = redis.NewScript(`
		for _, key in ipairs(KEYS) do redis.call('ZREM', key, ARGV[1]) end
		return 0`)
	countScript = redis.NewScript(dropExpiredMembers + `
		return redis.call('ZCARD', KEYS[1])`)
)

func (r *redisDirectory) Take(
	ctx context.Context, tenant string, counters []Counter, ttl time.Duration, members ...string,
) (int, error) {
	if err := checkTTL(ttl); err != nil {
		return -1, err
	}
	args := []any{ttl.Milliseconds()}
	for _, counter := range counters {
		args = append(args, counter.Limit)
	}
	for _, member := range members {
		args = append(args, member)
	}
	full, err := r.run(ctx, "count towards a quota", takeScript, counterKeys(tenant, counters...), args...).Int()
	if err != nil {
		return -1, err
	}
	return full, nil
}

func (r *redisDirectory) Give(ctx context.Context, tenant string, counters []Counter, member string) error {
	return r.run(ctx, "give back to a quota", giveScript, counterKeys(tenant, counters...), member).Err()
}

func (r *redisDirectory) Count(ctx context.Context, tenant, counter string) (int, error) {
	return r.run(ctx, "read a quota's count", countScript, counterKeys(tenant, Counter{Name: counter})).Int()
}
