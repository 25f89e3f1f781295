# Runs the tests on the programs in the folder $1: those of the driver that
# match $2, then the end-to-end ones that match $3. Any failure fails it.
set -u
bin=$1 suite=$2 story=$3
status=0
jailer=
if [ -e "$bin/jailer" ]; then
	jailer=$bin/jailer
fi
export BERTH_TEST_FIRECRACKER="$bin/firecracker" BERTH_TEST_BINARY="$bin/berth"

# run PROGRAM PATTERN JAILER
run() {
	if ! "$1" -test.list "${2%%/*}" | grep -q ^Test; then
		echo "no test of ${1##*/} matches $2"
		status=1
		return
	fi
	echo "== $2 on $("$bin/firecracker" --version | head -n 1), jailer: ${3:-none}"
	BERTH_TEST_JAILER=$3 "$1" -test.v -test.timeout 3h -test.run "$2" || status=1
}

if [ -n "$suite" ]; then
	run "$bin/suite.test" "$suite" "$jailer"
fi
if [ -n "$story" ]; then
	run "$bin/story.test" "$story" ""
	if [ -n "$jailer" ]; then
		run "$bin/story.test" "$story" "$jailer"
	fi
fi
exit $status
