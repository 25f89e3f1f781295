package directory

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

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
