#!/bin/sh
# The two commands of `gcloud compute tpus tpu-vm` that chipmux uses, for one TPU, whose workers are $GCLOUD_WORKERS.
fail() {
  echo "ERROR: (gcloud.compute.tpus.tpu-vm.$verb) $1" >&2
  exit "$2"
}
[ "$1 $2 $3" = "compute tpus tpu-vm" ] || fail "Invalid choice" 2
verb=$4 name=$5
shift 5
while [ $# -gt 0 ]; do
  flag=$1
  shift
  case $flag in
  --) break ;;
  --worker=*) worker=${flag#*=} ;;
  --command=*) command=${flag#*=} ;;
  --zone=test-zone-a | --project=test-project | --format=json | --quiet) ;;
  *) fail "unrecognized arguments: $flag" 2 ;;
  esac
done
[ "$name" = trainer ] || fail "NOT_FOUND: Resource '$name' was not found" 1

if [ "$verb" = describe ]; then
  endpoints=$(printf '{"ipAddress": "%s"},' $GCLOUD_WORKERS)
  echo "{\"name\": \"projects/test-project/locations/test-zone-a/nodes/$name\", \"state\": \"READY\","
  echo " \"acceleratorType\": \"v4-16\", \"networkEndpoints\": [${endpoints%,}]}"
  exit
fi
echo "SSH: Attempting to connect to worker $worker..." >&2
# As gcloud orders them: the host, then the caller's flags, then the command.
exec $GCLOUD_SSH "$(echo "$GCLOUD_WORKERS" | cut -d ' ' -f $((worker + 1)))" "$@" ${command:+-- "$command"}
