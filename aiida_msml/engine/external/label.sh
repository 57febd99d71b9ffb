# Runs a program once for each folder in calls.tar.gz, and packs what it leaves into results.tar.
# Usage: bash label.sh CHECKPOINT_FOLDER CORES MEMORY_MB SECONDS PROGRAM [ARGUMENT...]    (0 means no limit)
export job=$PWD kept=$PWD/$1
cores=$2 memory=$3 seconds=$4
shift 4
started=$(date +%s)
export deadline=$((seconds ? started + seconds : 0))
[[ $1 == ./* ]] && set -- "$job/$1" "${@:2}"  # a portable code

# A daemon that dies as it submits a job submits it again, into the same folder.
exec 9> lock
flock 9 2> /dev/null

is_settled() {
    # A call that crashed may have been killed from outside, so it gets another chance.
    gzip -t "$kept/$1.tgz" 2> /dev/null && [[ $(tar -xzOf "$kept/$1.tgz" status) =~ ^(0|96)$ ]]
}

copy_start() {
    # calls/N.start names a file of orbitals, or an earlier call. One that left no orbitals passes on its own start.
    local source=$1
    while [[ -e $job/calls/$source.start ]]; do
        source=$(< "$job/calls/$source.start")
        [[ -f $job/starts/$source ]] && cp "$job/starts/$source" start.orb && return
        tar -xzOf "$kept/$source.tgz" orbitals > start.orb 2> /dev/null && return
        rm start.orb
    done
}

run_call() {
    local number=${!#} command=("${@:1:$#-1}") results=() status name
    ((deadline && $(date +%s) > deadline)) && touch "$job/late" && return
    # Some programs cannot work in a path with spaces, and a node's own disk is the faster one.
    scratch=$(mktemp -d "${TMPDIR:-/tmp}/msml.XXXXXX") && cd "$scratch" || exit 255
    trap 'cd /; rm -rf "$scratch"' EXIT
    cp -R "$job/files/." "$job/calls/$number/." . || exit 255
    copy_start "$number"
    (source "$job/environment.sh"; exec "${command[@]}") < /dev/null > log 2>&1 9>&-
    echo $? > status
    for name in status log output.extxyz orbitals orbitals.molden; do
        [[ -f $name ]] && results+=("$name")
    done
    tar -czhf "$kept/$number.partial" "${results[@]}" && mv "$kept/$number.partial" "$kept/$number.tgz" || exit 255
    is_settled "$number" && touch "$job/saved"
    echo "$(ls "$kept" | grep -c tgz)/$total" > "$job/progress.txt"
}
export -f is_settled copy_start run_call

mkdir -p "$kept" files && tar -xzf calls.tar.gz && rm -f late || exit
export total=$(($(wc -w < waves)))
recalled=0
while read -r -a wave; do
    pending=()
    for number in "${wave[@]}"; do
        if is_settled "$number"; then ((++recalled)); else pending+=("$number"); fi
    done
    ((${#pending[@]})) || continue
    workers=$((${#pending[@]} < cores ? ${#pending[@]} : cores))
    export MSML_THREADS=$((cores / workers)) MSML_MEMORY_MB=$((memory / workers))
    export {OMP,OPENBLAS,MKL}_NUM_THREADS=$MSML_THREADS
    echo "${pending[@]}" | xargs -n 1 -P "$workers" bash -c 'run_call "$@"' call "$@" || exit 1
    [[ -e late ]] && exit 124
done < waves

tar -cf results.tar -C "$kept/.." "${kept##*/}" || exit
echo "$(($(date +%s) - started)) $recalled $(uname -n)" > report
