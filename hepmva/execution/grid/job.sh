#!/bin/bash
# One job at a grid site, written by `hepmva grid`. It works in the directory where it is started.
set -eo pipefail

# SETTINGS

exit_with_error() {
    echo "Error: $1" >&2
    exit 2
}

# bash handles a signal only between commands or in `wait`, so long ones run in the background.
child='' signals=0
trap 'signals=$((signals + 1)); kill -TERM $child 2>/dev/null || true' TERM INT HUP

run_supervised() {
    local handled=-1
    "$@" &
    child=$!
    ((signals == 0)) || kill -TERM "$child"
    while ((handled < signals)); do
        handled=$signals status=0
        wait "$child" || status=$?
    done
    child=''
    ((signals == 0 || status == 0)) || status=143
}

# CRAB fails a job that has no report. It takes the exit status from the job where the report gives none.
write_crab_report() {
    cat >FrameworkJobReport.xml <<'END'
<FrameworkJobReport>
<ReadBranches/>
<PerformanceReport>
<PerformanceSummary Metric="StorageStatistics">
<Metric Name="ROOT-tfile-read-totalMegabytes" Value="0"/>
<Metric Name="ROOT-tfile-write-totalMegabytes" Value="0"/>
</PerformanceSummary>
</PerformanceReport>
</FrameworkJobReport>
END
}

# This needs CMSSW's Python and the site's settings.
add_crab_inputs() {
    local names name
    python3 -c 'import sys, PSet; open(sys.argv[1], "w").writelines(n + "\n" for n in PSet.process.source.fileNames)' \
        "$work/names"
    mapfile -t names <"$work/names"
    for name in "${names[@]}"; do
        [[ $name != /store/* ]] || name=$(edmFileUtil -d "$name")
        inputs+=("${name#file:}")
    done
}

add_inputs() {
    local names name
    for name; do
        if [[ $system == panda ]]; then
            IFS=, read -r -a names <<<"$name"
            inputs+=("${names[@]}")
        elif [[ $name == LFN:* ]]; then
            inputs+=("${name##*/}") # DIRAC downloads it under its base name.
        else
            inputs+=("$name")
        fi
    done
}

run_hepmva() {
    unset LD_LIBRARY_PATH LD_PRELOAD
    # Many people's jobs run under one account, so nothing is cached outside the job.
    unset NUMBA_CACHE_DIR XDG_CACHE_HOME MPLCONFIGDIR
    export HOME=$work TMPDIR=$work
    # Python is relocatable. conda-unpack would write the prefix unquoted into code, and only OpenSSL needs it.
    [[ ! -f $prefix/ssl/cacert.pem ]] || export SSL_CERT_FILE=${SSL_CERT_FILE:-$prefix/ssl/cacert.pem}
    # -I ignores PYTHONPATH, PYTHONHOME and any modules among the job's files.
    exec "$prefix/bin/python" -I -m hepmva "$command" "${arguments[@]}"
}

[[ $system != crab ]] || write_crab_report
work=$(mktemp -d "$PWD/hepmva.XXXXXX")
trap 'rm -rf "$work"' EXIT

if [[ $command == train ]]; then
    # PanDA's %RNDM:0 and CRAB's job number count from 1. DIRAC's %n counts from 0.
    first=1
    [[ $system != dirac ]] || first=0
    if [[ ! $1 =~ ^[0-9]{1,9}$ ]] || ((10#$1 < first || 10#$1 - first >= shards)); then
        exit_with_error "the first argument is '$1'. Give the job's number, from $first to $((first + shards - 1))."
    fi
    arguments=(--shard "$((10#$1 - first))/$shards" -o "$work/results" "${arguments[@]}")
else
    inputs=()
    if [[ $system == crab ]]; then add_crab_inputs; else add_inputs "$@"; fi
    ((${#inputs[@]})) || exit_with_error "the job has no input files."
    arguments=(--force -o "$output" "${arguments[@]}" -- "${inputs[@]}")
fi

if [[ -f $environment ]]; then
    mkdir "$work/environment"
    umask go-w # hepmva ignores compiled kernels that others can write to.
    run_supervised tar -x --no-same-owner --no-same-permissions -C "$work/environment" --force-local -f "$environment"
    ((status == 0)) || exit $status
    prefix=$work/environment
else
    prefix=$environment
fi
[[ -x $prefix/bin/python ]] || exit_with_error "there is no Python in '$environment'. Ship that file, or choose a site that has it."

run_supervised run_hepmva

# Finished fits are useful even if a later one failed.
if [[ $command == train ]]; then
    mkdir -p "$work/results/.hepmva/tasks"
    tar -c -z --exclude '*.partial' -C "$work/results" -f "$work/$output" .hepmva/tasks
    mv "$work/$output" "$output"
fi
exit $status
