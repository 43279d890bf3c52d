# shellcheck shell=bash
# What every script shares: where things are, errors, root, and installing packages.
set -euo pipefail
shopt -s inherit_errexit

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export RBPF_CACHE=${RBPF_CACHE:-/var/cache/rbpf-tests}
# Debian keeps bpftool and setcap here, outside an ordinary user's path.
export PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=/dev/null
distribution=$(. /etc/os-release && echo "$ID")

say() { printf '==> [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*" >&2; }

# fail CAUSE REMEDY
fail() {
  echo "${0##*/}: error: $1; $2" >&2
  exit 1
}

# Prints the comment at the head of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0" | grep -v '^shellcheck'; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || fail "$1 needs root, and sudo is not installed" "run this script as root"
    sudo "$@"
  fi
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  tail -n 60 <<<"$output" >&2
  return 1
}

background=()
in_background() {
  "$@" &
  background+=($!)
}

# Waits for all of them, so that nothing outlives the script, and fails if any did.
wait_for_background() {
  local job status=0
  for job in "${background[@]}"; do wait "$job" || status=$?; done
  background=()
  return "$status"
}

# cached PATH COMMAND... runs `COMMAND... DIRECTORY` to fill $RBPF_CACHE/PATH, unless an earlier run finished doing so
# with the same command. Runs side by side wait for one another.
cached() (
  local directory=$RBPF_CACHE/$1
  shift
  finished() { [[ -f $directory/.made-by && $(<"$directory/.made-by") == "$*" ]]; }
  finished "$@" && return
  mkdir -p "$RBPF_CACHE" 2>/dev/null || as_root install -d -o "$EUID" "$RBPF_CACHE"
  [[ -w $RBPF_CACHE ]] || fail "$RBPF_CACHE belongs to another user" "set RBPF_CACHE to a directory of your own"
  mkdir -p "${directory%/*}"
  exec {lock}>"${directory%/*}/.${directory##*/}.lock"
  flock "$lock"
  finished "$@" && return
  rm -rf "$directory"
  mkdir "$directory"
  "$@" "$directory"
  echo "$*" >"$directory/.made-by"
)

# Prints the packages of scripts/packages/LIST.txt, under this distribution's names for them.
package_list() {
  local list
  for list; do
    if [[ $distribution == ubuntu ]]; then
      # Ubuntu ships bpftool with each kernel's tools, Chromium only as a snap, and no Redmine.
      sed -E 's/^bpftool$/linux-tools-generic/; /^(chromium|redmine)/d' "$root/scripts/packages/$list.txt"
    else
      cat "$root/scripts/packages/$list.txt"
    fi
  done
}

# missing_packages LIST... prints the packages that are neither installed nor provided by one that is.
missing_packages() {
  # shellcheck disable=SC2016
  comm -23 <(package_list "$@" | sort -u) \
    <(dpkg-query -W -f '${db:Status-Status} ${Package},${Provides}\n' |
      sed -n 's/^installed //p' | tr , '\n' | awk '{ print $1 }' | sort -u)
}

update_package_index() {
  # One broken third-party source should not stop an install that may not need it.
  quietly as_root apt-get update || say "Going on with the package index as it is"
}

# install_packages LIST...
install_packages() {
  command -v apt-get >/dev/null ||
    fail "this script installs with apt, which $distribution lacks" "see docs/install.md for building by hand"
  local packages
  mapfile -t packages < <(missing_packages "$@")
  ((${#packages[@]})) || return 0
  say "Installing ${packages[*]}"
  update_package_index
  quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends --no-remove \
    -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 "${packages[@]}" </dev/null
}

install_node_modules() {
  [[ -f $root/package.json && $root/package-lock.json -nt $root/node_modules/.package-lock.json ]] || return 0
  quietly npm ci --prefix "$root" --no-audit --no-fund
}

# configure DIRECTORY OPTION...
configure() {
  local directory=$root/$1 generator=() bpftool
  shift
  # Ubuntu's /usr/sbin/bpftool is a wrapper that wants the running kernel's tools. Any kernel's will do for a build.
  for bpftool in /usr/lib/linux-tools/*/bpftool; do
    [[ ! -x $bpftool ]] || PATH=${bpftool%/*}:$PATH
  done
  # A directory that was set up by hand keeps its generator.
  [[ -f $directory/CMakeCache.txt ]] || generator=(-G Ninja)
  mkdir -p "$directory"
  # The tests and the linters may be at work side by side.
  quietly flock "$directory" cmake -S "$root" -B "$directory" "${generator[@]}" "$@"
}

# build DIRECTORY TARGET...
build() { flock "$root/$1" cmake --build "$root/$1" --parallel "$(nproc)" --target "${@:2}"; }
