# Tab completion of rankwatch in bash. See `rankwatch completion --help`.
_rankwatch() {
    local kind word rest program=${1/#\~\//$HOME/}
    [[ $(type -t "$program") == file ]] || program=rankwatch
    COMPREPLY=()
    {
        read -r kind
        while IFS=$'\t' read -r word rest; do
            COMPREPLY+=("$word")
        done
    } < <(_RANKWATCH_COMPLETE=line_complete _RANKWATCH_LINE=${COMP_LINE:0:COMP_POINT} \
        command "$program" 2>/dev/null </dev/null)
    case $kind in
        file) compopt -o default 2>/dev/null ;;
        dir) compopt -o dirnames 2>/dev/null ;;
    esac
    return 0
}

complete -F _rankwatch rankwatch
