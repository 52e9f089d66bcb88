#!/bin/sh
# checkout FOLDER REVISION NOTE: puts a revision of the current repository in FOLDER, with the
# submodules that are there to be had. An empty revision is the work tree as it is. It only reads
# the repository and uses no network. NOTE gets the commit, our folder within the tree, and the
# path of the tree, with NULs between them.
set -eu

# copy FROM TO COMMIT EDITS
copy() (
    from=$1 to=$2
    store=$(cd "$from" && cd "$(git rev-parse --git-common-dir)" && pwd)
    [ ${#3} = 40 ] && hash=sha1 || hash=sha256
    GIT_DEFAULT_HASH=$hash git init --quiet --template= "$to"
    cd "$to"
    mkdir -p .git/info .git/objects/info
    echo "$store/objects" >.git/objects/info/alternates
    git config lfs.storage "$store/lfs"
    git config core.hooksPath /dev/null
    for file in shallow info/exclude; do
        [ ! -f "$store/$file" ] || cp "$store/$file" ".git/$file"
    done
    # Builds ask `git describe` for their version.
    git -C "$from" for-each-ref --format='create %(refname) %(objectname)' refs/tags |
        git update-ref --stdin
    git update-ref --no-deref HEAD "$3"
    git read-tree HEAD
    if [ "$4" ]; then
        git -C "$from" ls-files --stage -z | git update-index -z --index-info
        git -C "$from" --git-dir="$to/.git" --work-tree=. -c advice.addEmbeddedRepo=false add --all
    fi
    git checkout-index --all --force --index
    git -c core.quotePath=false ls-files --stage | while read -r mode commit _ path; do
        [ "$mode" = 160000 ] || continue
        if [ -e "$from/$path/.git" ] && git -C "$from/$path" cat-file -e "$commit" 2>/dev/null; then
            copy "$from/$path" "$to/$path" "$commit" "$4"
        else
            echo "the submodule $path is left empty, since the work tree lacks its commit $commit"
        fi
    done
)

top=$(git rev-parse --show-toplevel)
prefix=$(git rev-parse --show-prefix)
commit=$(git rev-parse --verify --quiet --end-of-options "${2:-HEAD}^{commit}") || {
    echo "git knows no commit '${2:-HEAD}'; a shallow clone may have to fetch it first"
    exit 1
}
# Within a hook these name the user's index.
# shellcheck disable=SC2046
unset $(git rev-parse --local-env-vars | grep -v GIT_CONFIG)
[ "$2" ] || edits=yes
copy "$top" "$1" "$commit" "${edits:-}"
printf '%s\0%s\0%s' "$commit" "$prefix" "$top" >"$3"
