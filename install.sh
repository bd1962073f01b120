#!/bin/sh
# Installs a release of shimyard, with nothing but the tools of a stock Mac.
# Nothing runs before the last line, so a script that arrives cut short does nothing.
set -eu

usage() {
    cat <<'END'
Verify a release of shimyard, and install it for this user

Usage: install.sh --signers FILE (--repository REPOSITORY | --from DIR) [OPTIONS]
       install.sh --uninstall [--prefix DIR]

Options:
      --signers FILE           The keys that you trust: an allowed_signers file, or a public key
                               [env: SHIMYARD_SIGNERS]
      --repository REPOSITORY  OWNER/REPO on GitHub, or a repository's address
                               [env: SHIMYARD_REPOSITORY]
      --from DIR               Install from a folder of downloaded assets, with no network
      --version VERSION        [default: the latest release that is not a prerelease]
      --kit-only               Install the shim, metal-probe and metal-unlock without shimyard
      --require-notarized      Refuse a release that Apple has not notarized
      --prefix DIR             Install in DIR/lib/shimyard, with links in DIR/bin [default: ~/.local]
      --uninstall              Remove every version and link; configuration and guests stay
  -h, --help                   Print help

Example:
  sh install.sh --repository OWNER/REPO --signers allowed_signers --version 0.2.0
END
}

NAMESPACE=shimyard-release
MAC=aarch64-apple-darwin
MAX_TEXT_BYTES=1048576
MAX_ARCHIVE_BYTES=1073741824
CURL_CANNOT_WRITE=23
KIT_FILES='libshimyard.dylib libshimyard-arm64.dylib metal-probe metal-unlock kit.json LICENSE'
PROGRAM_FILES='bin/shimyard completions/shimyard.bash completions/_shimyard completions/shimyard.fish'

say() { printf '%s\n' "$1" >&2 || true; }

stop() {
    printf 'error: %s\n  try: %s\n' "$2" "$3" >&2 || true
    exit "$1"
}
fail() { stop 1 "$1" "$2"; }
bad_input() { stop 2 "$1" "$2"; }
no_room() { fail "cannot write in $work" "set TMPDIR to a folder on a disk with room"; }

read_arguments() {
    signers=${SHIMYARD_SIGNERS:-} repository=${SHIMYARD_REPOSITORY:-} prefix=${HOME:+$HOME/.local}
    from='' version='' kit_only='' require_notarized='' uninstall=''
    while [ $# -gt 0 ]; do
        option=$1
        shift
        case $option in --signers=* | --repository=* | --from=* | --version=* | --prefix=*)
            set -- "${option#*=}" "$@"
            option=${option%%=*}
            ;;
        esac
        case $option in --signers | --repository | --from | --version | --prefix)
            [ -n "${1:-}" ] || bad_input "$option needs a value" "install.sh --help"
            value=$1
            shift
            ;;
        esac
        case $option in
            --signers) signers=$(absolute "$value") ;;
            --repository) repository=$value ;;
            --from) from=$(absolute "$value") ;;
            --version) version=${value#v} ;;
            --prefix) prefix=$(absolute "$value") ;;
            --kit-only) kit_only=yes ;;
            --require-notarized) require_notarized=yes ;;
            --uninstall) uninstall=yes ;;
            -h | --help) usage && exit ;;
            *) bad_input "unexpected argument '$option'" "install.sh --help" ;;
        esac
    done
    [ -n "$prefix" ] || bad_input "HOME is not set" "choose a folder with --prefix"
    [ "$version" != latest ] || version=''
    root=$prefix/lib/shimyard
}

# No shell expands the tilde of --prefix=~/x.
absolute() {
    case $1 in
        /*) printf %s "${1%/}" ;;
        \~ | \~/*) printf %s "$HOME${1#\~}" ;;
        *) printf %s "$PWD/${1%/}" ;;
    esac
}

check_arguments() {
    [ -n "$signers" ] || bad_input "no signer is trusted, so nothing can be verified" \
        "get the project's public key by another way than the download, and name it with --signers"
    [ -z "$version" ] || is_version "$version" ||
        bad_input "'$version' is not a version" "give one such as 0.2.0"
    case $prefix in *:*)
        bad_input "the loader would split $prefix at its colon" "choose another --prefix"
        ;;
    esac
    if [ -n "$from" ]; then
        [ -d "$from" ] || bad_input "$from is not a folder" "give the folder that has SHA256SUMS"
        return
    fi
    repository=${repository%/}
    repository=${repository%.git}
    case $repository in
        https://?*/?* | http://?*/?*) ;;
        '') bad_input "there is no release to install" "give --repository OWNER/REPO, or --from DIR" ;;
        *[!A-Za-z0-9._/-]* | */*/* | /*) not_a_repository ;;
        */?*) repository=https://github.com/$repository ;;
        *) not_a_repository ;;
    esac
}

not_a_repository() {
    bad_input "'$repository' is not a repository" "give OWNER/REPO, or an https:// address"
}

is_version() {
    case $1 in *[!A-Za-z0-9.+-]*) false ;; [0-9]*.[0-9]*.[0-9]*) true ;; *) false ;; esac
}

check_tools() {
    for tool in ssh-keygen tar; do
        command -v "$tool" >/dev/null || fail "$tool was not found" "install it, or add it to PATH"
    done
    [ -n "$from" ] || command -v curl >/dev/null || fail "curl was not found" "install it, or use --from"
    # Otherwise its failure would pass for a bad signature.
    ssh-keygen '-?' 2>&1 </dev/null | grep -q find-principals ||
        fail "ssh-keygen cannot check signatures here" "run it by hand to see why; it must be 8.2 or later"
}

# Sets `target`, which is empty on a machine that no release is for.
find_target() {
    case $(uname -sm) in
        'Darwin arm64') target=$MAC ;;
        'Linux x86_64') target=x86_64-unknown-linux-gnu ;;
        *) target='' ;;
    esac
    # Under Rosetta, uname says x86_64.
    [ "$(PATH=$PATH:/usr/sbin sysctl -n sysctl.proc_translated 2>/dev/null)" != 1 ] || target=$MAC
    [ -n "$target$kit_only" ] || fail "no release runs on $(uname -sm)" \
        "use a Mac with Apple silicon or x86-64 Linux; --kit-only fetches the kit anywhere"
}

# Keys are ASCII, so dropping every other byte undoes what an editor added.
read_signers() {
    { [ -r "$signers" ] && [ ! -d "$signers" ]; } ||
        bad_input "cannot read $signers" "give --signers a file with the project's public key"
    head -c "$MAX_TEXT_BYTES" <"$signers" | tr -d '\000\200-\377' | tr '\r' '\n' |
        awk -v name="$NAMESPACE" '$1 ~ /^(ssh|ecdsa|sk)-/ && $2 ~ /^AAAA/ { $1 = name " " $1 } NF' \
            >"$work/signers" || no_room
    ! grep -q 'PRIVATE KEY' "$work/signers" ||
        bad_input "$signers is a private key" "give its public half, which ends in .pub"
    grep -q '^[^#].*[[:space:]]AAAA' "$work/signers" ||
        bad_input "$signers holds no public key" "it needs a line such as: ssh-ed25519 AAAA..."
    if [ -n "$from" ] && [ "$(cd "$(dirname "$signers")" && pwd -P)" = "$(cd "$from" && pwd -P)" ]; then
        say "warning: $signers lies among the assets; it proves nothing if it came with them"
    fi
}

# fetch NAME MAX_BYTES. What is checked is a private copy, which also sheds a browser's quarantine.
fetch() {
    if [ -n "$from" ]; then
        [ -f "$from/$1" ] || fail "$from has no $1" "download it from the same release"
        [ -r "$from/$1" ] || fail "cannot read $from/$1" "check its permissions"
        head -c "$2" <"$from/$1" >"$work/$1" || no_room
        return
    fi
    if [ -n "$version" ]; then
        address=$repository/releases/download/v$version/$1
        remedy="check the network, --repository and --version; for a private repository, use --from"
    else
        address=$repository/releases/latest/download/$1
        remedy="check the network and --repository; a prerelease is never the latest, so needs --version"
    fi
    curl --fail --location --silent --show-error --globoff --proto =https,http --retry 3 \
        --connect-timeout 30 --speed-limit 1 --speed-time 120 --max-time 3600 --max-filesize "$2" \
        --output "$work/$1" --url "$address" </dev/null || {
        [ $? -ne $CURL_CANNOT_WRITE ] || no_room
        fail "cannot download $address" "$remedy"
    }
}

# Whatever name the signers file gives to the key will do.
verify_list() {
    fetch SHA256SUMS "$MAX_TEXT_BYTES"
    fetch SHA256SUMS.sig "$MAX_TEXT_BYTES"
    set -- -s "$work/SHA256SUMS.sig"
    signer=$(ssh-keygen -Y check-novalidate -n "$NAMESPACE" "$@" <"$work/SHA256SUMS" 2>/dev/null) ||
        fail "SHA256SUMS does not match its signature" "download both again; if it persists, report it"
    signer=${signer##* }
    set -f # A name can be a pattern.
    for name in $(ssh-keygen -Y find-principals -f "$work/signers" "$@" 2>/dev/null) "$NAMESPACE"; do
        if ssh-keygen -Y verify -f "$work/signers" -I "$name" -n "$NAMESPACE" "$@" \
            <"$work/SHA256SUMS" >/dev/null 2>&1; then
            return
        fi
    done
    fail "the release is signed by $signer, which $signers does not trust" \
        "do not install it, unless the project confirms that fingerprint by another way"
}

fetch_verified() {
    expected=$(awk -v name="$1" '$2 == name { print $1; exit }' "$work/SHA256SUMS")
    [ -n "$expected" ] || fail "release $version has no $1" "choose another version, or --kit-only"
    fetch "$1" "$2"
    actual=$({ shasum -a 256 2>/dev/null || sha256sum; } <"$work/$1") ||
        fail "cannot hash $1" "install shasum or sha256sum"
    [ "${actual%% *}" = "$expected" ] ||
        fail "$1 does not match its signed hash" "download it again; if it persists, report it"
}

# The signed list says which version this is. An address or a folder's name proves nothing.
find_version() {
    signed=$(sed -n 's/^[0-9a-f]*  shimyard-kit-\(.*\)\.tar\.gz$/\1/p' "$work/SHA256SUMS")
    is_version "$signed" || fail "SHA256SUMS does not list one kit" "check that this is shimyard"
    [ "${version:-$signed}" = "$signed" ] ||
        fail "the signed release is $signed, not $version" "check --version, and where it came from"
    # An old release is validly signed for ever, and can be passed off as the latest.
    installed=$(json_text version "$root/$part/$kit_inside/kit.json")
    # The kit is replaced either way, and can be newer than the program.
    for present in "$installed" "$(json_text version "$root/kit/kit.json")"; do
        if [ -z "$version" ] && [ -n "$present" ] && is_older "$signed" "$present"; then
            fail "$signed is older than the installed $present" "to go back, give --version $signed"
        fi
    done
    version=$signed
}

# Part by part, numbers as numbers. A prerelease is older than the release with the same three.
is_older() {
    awk -v new="$1" -v old="$2" 'BEGIN {
        sub(/[+].*/, "", new); sub(/[+].*/, "", old)
        m = split(new, a, /[.-]/); n = split(old, b, /[.-]/)
        for (i = 1; i <= m && i <= n; i++) if (a[i] != b[i]) exit (a[i] > b[i])
        exit !(m > 3 && (n == 3 || m < n))
    }'
}

# json_text KEY FILE: the first string of that name.
json_text() {
    { grep -o "\"$1\": *\"[^\"]*\"" "$2" 2>/dev/null || true; } | sed -n '1s/.*"\(.*\)"$/\1/p'
}

check_signing_level() {
    fetch_verified release.json "$MAX_TEXT_BYTES"
    claim=$(json_text level "$work/release.json")
    ! grep -q '"issued_by_apple": *false' "$work/release.json" || claim=other-root
    case $claim in
        notarized) level="signed with a Developer ID and notarized" && return ;;
        developer-id) level="signed with a Developer ID, and not notarized" ;;
        other-root) level="signed with a certificate that Apple did not issue" ;;
        ad-hoc) level="signed ad hoc, and not notarized" ;;
        *) level="signed in a way that this script does not know" ;;
    esac
    [ -z "$require_notarized" ] ||
        fail "the code of $version is $level" "choose another version, or drop --require-notarized"
}

# each_link COMMAND: calls it with each link under the prefix, and what that leads to under the root.
each_link() {
    "$1" bin/shimyard program/bin/shimyard
    "$1" share/bash-completion/completions/shimyard program/completions/shimyard.bash
    "$1" share/zsh/site-functions/_shimyard program/completions/_shimyard
    "$1" share/fish/vendor_completions.d/shimyard.fish program/completions/shimyard.fish
    "$1" bin/metal-probe kit/metal-probe
    "$1" bin/metal-unlock kit/metal-unlock
}

is_ours() {
    case $(readlink "$prefix/$1") in */lib/shimyard/"$2") true ;; *) false ;; esac
}

# The kit's tools are a Mac's, so anywhere else they stay off PATH.
is_wanted() {
    case $1 in kit/*) [ "$target" = "$MAC" ] ;; *) [ -z "$kit_only" ] ;; esac
}

check_link() {
    if is_wanted "$2" && { [ -e "$prefix/$1" ] || [ -L "$prefix/$1" ]; } && ! is_ours "$@"; then
        bad_input "$prefix/$1 is not from this script" "move it away, or choose another --prefix"
    fi
}

# Whether that name under the root is one of the two links to the current version.
is_pointer() {
    case $(readlink "$root/$1") in versions/shimyard-* | program/kit) true ;; *) false ;; esac
}

check_pointers() {
    for name in program kit; do
        if { [ -e "$root/$name" ] || [ -L "$root/$name" ]; } && ! is_pointer $name; then
            bad_input "$root/$name is not from this script" "move it away, or choose another --prefix"
        fi
    done
}

make_link() {
    is_wanted "$2" && [ -e "$root/$2" ] || return 0
    [ "$(readlink "$prefix/$1")" != "$root/$2" ] || return 0
    { mkdir -p "$(dirname "$prefix/$1")" && ln -sf "$root/$2" "$prefix/$1"; } ||
        fail "cannot link $prefix/$1" "make its folder writable, then run the command again"
}

remove_link() {
    if is_ours "$@"; then rm "$prefix/$1"; fi
}

# Into a folder of its own, since macOS kills a program whose file changes after it has run.
unpack() {
    { mkdir -p "$root/versions" && unfinished=$(mktemp -d "$root/versions/$top.XXXXXX"); } ||
        fail "cannot write to $root" "choose a folder of your own with --prefix"
    chmod "=rwx" "$unfinished"
    tar -xzf "$work/$top.tar.gz" -C "$unfinished" --strip-components 1 --no-same-owner ||
        fail "cannot unpack $top.tar.gz" "check the free space in $prefix"
    [ -f "$unfinished/$kit_inside/kit.json" ] || fail "$top.tar.gz holds no kit" "report it"
    [ -n "$kit_only" ] || "$unfinished/bin/shimyard" --version </dev/null >/dev/null ||
        fail "shimyard $version does not start here, so nothing was changed" "build it from source"
}

# point NAME TARGET, in one rename. Given the link itself, mv would move into the folder that it
# leads to, and BSD and GNU have different flags against that.
point() {
    next=$(mktemp -d "$root/.partial-XXXXXX")
    ln -s "$2" "$next/$1"
    mv -f "$next/$1" "$root/"
    rmdir "$next"
}

# Earlier versions stay, because a running `bench` or `run` still copies its own kit into guests.
switch() {
    if diff -r "$root/$part/" "$unfinished/" >/dev/null 2>&1; then
        outcome="is already installed"
    else
        outcome="is installed" finished=$unfinished unfinished=''
        point "$part" "versions/${finished##*/}"
    fi
    [ -n "$kit_only" ] || point kit program/kit
    each_link make_link
}

advise() {
    [ "$target" = "$MAC" ] || [ -z "$kit_only" ] || return 0
    case :$PATH: in
        *:"$prefix/bin":*) ;;
        *) say "Add it to your shell's profile: export PATH=\"$prefix/bin:\$PATH\"" ;;
    esac
    if [ -z "$kit_only" ] && [ -n "$installed" ] && [ -z "$unfinished" ]; then
        say "A running service keeps $installed until: shimyard service restart"
    fi
}

# By name, so that whatever else has been put there stays.
remove_version() {
    for file in $KIT_FILES; do rm -f "$1/$file" "$1/kit/$file"; done
    for file in $PROGRAM_FILES THIRD-PARTY-LICENSES.txt; do rm -f "$1/$file"; done
    rmdir "$1/bin" "$1/completions" "$1/kit" "$1" 2>/dev/null || true
}

remove_everything() {
    [ -d "$root/versions" ] || bad_input "nothing is installed in $prefix" "give its --prefix"
    each_link remove_link
    for name in program kit; do
        if is_pointer $name; then rm "$root/$name"; fi
    done
    for folder in "$root"/versions/shimyard-*.*.*.??????; do
        if [ -d "$folder" ] && [ ! -L "$folder" ]; then remove_version "$folder"; fi
    done
    rmdir "$root/versions" "$root" 2>/dev/null || true
    say "Removed shimyard from $prefix. Its configuration, cache and images remain."
    [ ! -e "$root" ] || say "So does $root, which holds files that this script did not put there."
}

clean_up() {
    rm -rf "$work"
    [ -z "$unfinished" ] || rm -rf "$unfinished"
    [ -z "$next" ] || rm -rf "$next"
}

main() {
    export LC_ALL=C
    unset CDPATH TAR_OPTIONS
    read_arguments "$@"
    if [ -n "$uninstall" ]; then
        remove_everything
        return
    fi
    check_arguments
    check_tools
    find_target
    each_link check_link
    check_pointers
    if [ -n "$kit_only" ]; then part=kit kit_inside=.; else part=program kit_inside=kit; fi

    unfinished='' next=''
    work=$(mktemp -d "${TMPDIR:-/tmp}/shimyard-install.XXXXXX") ||
        fail "cannot make a temporary folder" "set TMPDIR to a folder that you can write to"
    trap clean_up EXIT
    trap 'exit 1' HUP INT TERM

    read_signers
    verify_list
    find_version
    check_signing_level
    if [ -n "$kit_only" ]; then top=shimyard-kit-$version; else top=shimyard-$version-$target; fi
    fetch_verified "$top.tar.gz" "$MAX_ARCHIVE_BYTES"
    say "Verified $top.tar.gz against the key $signer."
    say "Its Mac code is $level."

    unpack
    switch
    say "${kit_only:+The kit of }shimyard $version $outcome in $root/$part."
    advise
}

main "$@"
