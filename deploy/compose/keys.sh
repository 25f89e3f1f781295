#!/bin/sh
# Makes every secret of docker-compose.yml that is missing, and gives each service only those that it needs.
# The argument is the folder that holds gateway, vmhost and stores.
set -eu
umask 077
cd "$1"

# save FILE replaces it with standard input, whole or not at all.
save() {
	cat >"$1.part"
	sync "$1.part"
	mv "$1.part" "$1"
}

for file in gateway/token.key vmhost/cluster.key vmhost/master.key stores/redis.key stores/s3.key; do
	if [ ! -e "$file" ]; then
		random=$(od -An -N32 -w32 -tx1 /dev/urandom)
		echo "$random" | tr -d ' ' | save "$file"
		echo "made $file"
	fi
done
redis=$(cat stores/redis.key)
s3=$(cat stores/s3.key)

save gateway/cluster.key <vmhost/cluster.key
save gateway/environment <<END
BERTH_REDIS=redis://:$redis@redis:6379
END
save vmhost/environment <<END
BERTH_REDIS=redis://:$redis@redis:6379
AWS_ACCESS_KEY_ID=berth
AWS_SECRET_ACCESS_KEY=$s3
END
save stores/redis.conf <<END
requirepass $redis
END
save stores/s3.json <<END
{"identities": [{"name": "berth", "actions": ["Admin"], "credentials": [{"accessKey": "berth", "secretKey": "$s3"}]}]}
END
