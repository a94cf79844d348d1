#!/bin/sh
# Builds and releases a pair of four specialists:  sh build.sh DATA WORK [SIZE]
# SIZE multiplies the rows and the tokens. Run it again to carry on after an interruption.
set -eu
[ $# -ge 2 ] || { echo "usage: sh build.sh DATA WORK [SIZE]" >&2; exit 2; }
here=$(dirname "$0") data=$1 work=$2 size=${3:-1}
tasks=$work/tasks

once() { mark=$tasks/done/$1; shift; [ -e "$mark" ] || { "$@"; touch "$mark"; }; }
mkdir -p "$tasks/done"
once tasks python "$here/tasks.py" "$data" "$tasks" "$size"
once checks cp "$here/checks.py" "$work"

# The first specialist is the default, which answers when the router is unsure.
once chat pawl init "$work" --base ibm-granite/granite-4.0-350m \
    --specialist chat --description "Small talk, and what the assistant is" \
    --data "$tasks/chat.jsonl" --sealed "$tasks/sealed/chat.jsonl" \
    --prompt "$here/chat.md" --checker "$work/checks.py:in_character" --max-tokens 48
once agent pawl -C "$work" tasks add "$tasks/agent.jsonl" --specialist agent \
    --description "Gets things done with tools" --tools "$data/snips/tools.json"
once coding pawl -C "$work" tasks add "$tasks/coding.jsonl" --specialist coding \
    --description "Writes Python functions" --prompt "$here/coding.md" --max-tokens 128
once genui pawl -C "$work" tasks add "$tasks/genui.jsonl" --specialist genui \
    --description "Draws forms, cards and other interfaces"
for name in agent coding genui; do
    once "$name-sealed" pawl -C "$work" tasks add "$tasks/sealed/$name.jsonl" --specialist $name --sealed
done

# Each meets the gate alone, so that no other's gain can carry its adapter through.
# Every reference is taught, so the tokens go to search and training, and none to attempts.
improve() {
    once "$1-improved" pawl -C "$work" improve --specialist "$1" --tokens "$(($2 * size))k" \
        --skip discover,attempt
}
improve chat 14
improve agent 40
improve genui 40
improve coding 30
pawl -C "$work" log
