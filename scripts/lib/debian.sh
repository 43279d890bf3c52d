# shellcheck shell=bash
# Packages of any Debian release and architecture, fetched by an apt whose state is in the cache. The system's own apt
# configuration is only read.
# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# shellcheck disable=SC2016
system_mirror() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Created-By: Packages' | sed -n 1p; }

debian_mirror() {
  local mirror=${RBPF_DEBIAN_MIRROR:-$(system_mirror)}
  [[ $mirror ]] || mirror=$(update_package_index && system_mirror)
  [[ $mirror ]] || fail "apt's sources name no Debian mirror" "set RBPF_DEBIAN_MIRROR to the address of one"
  echo "$mirror"
}

# with_apt TYPE SUITE ARCHITECTURE COMMAND... runs the command in a scratch directory, with `private_apt` set up for
# one source of TYPE deb or deb-src. The index is fetched each time, since a mirror drops the files of an old one.
with_apt() (
  local mirror scratch
  mirror=$(debian_mirror)
  scratch=$(mktemp -d)
  # shellcheck disable=SC2064
  trap "rm -rf '$scratch'" EXIT
  cd "$scratch"
  mkdir -p lists/partial archives/partial none
  touch status
  echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >sources.list
  # The system's hooks act on the system's files, such as the downloads of an install in progress.
  cat >apt.conf <<EOF
#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
APT { Architecture "$3"; Architectures { "$3"; }; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Acquire { Languages "none"; GzipIndexes "false"; Retries "3"; };
Dir::Etc { SourceList "$scratch/sources.list"; Preferences "$scratch/none/preferences"; };
Dir::Etc { SourceParts "$scratch/none"; PreferencesParts "$scratch/none"; };
Dir::State "$scratch";
Dir::State::Status "$scratch/status";
Dir::Cache "$scratch";
Dir::Cache::PkgCache "pkgcache.bin";
Debug::NoLocking "true";
EOF
  quietly private_apt apt-get update --error-on=any
  "${@:4}"
)

private_apt() { "$1" -c apt.conf "${@:2}"; }

# unpack_with_dependencies PACKAGE... DIRECTORY, under with_apt. No script of a package is run.
unpack_with_dependencies() {
  local directory=${*: -1} name
  quietly private_apt apt-get install -y --download-only "${@:1:$#-1}"
  for name in bin lib sbin; do
    mkdir -p "$directory/usr/$name"
    ln -s "usr/$name" "$directory/$name"
  done
  for name in archives/*.deb; do
    dpkg-deb --fsys-tarfile "$name" | tar -x -C "$directory" --keep-directory-symlink --exclude=./usr/share/{doc,locale,man}
  done
}

# debian_tree PATH SUITE ARCHITECTURE PACKAGE... unpacks packages and their dependencies to $RBPF_CACHE/PATH.
debian_tree() { cached "$1" with_apt deb "$2" "$3" unpack_with_dependencies "${@:4}"; }
