#compdef rankwatch
# Tab completion of rankwatch in zsh. See `rankwatch completion --help`.
_rankwatch() {
    local program=${${(Q)words[1]}/#\~\//$HOME/} line word
    local -a answer offers
    whence -p -- "$program" >/dev/null || program=rankwatch
    answer=("${(@f)$(_RANKWATCH_COMPLETE=line_complete \
        _RANKWATCH_LINE="${words[1,CURRENT-1]} $PREFIX" command "$program" 2>/dev/null </dev/null)}")
    compset -P 1 '--*='
    case $answer[1] in
        file) _files ;;
        dir) _files -/ ;;
        words)
            for line in "${(@)answer[2,-1]}"; do
                word=${line%%$'\t'*}
                line=${line#*$'\t'}
                offers+=("$word${line:+:$line}")
            done
            _describe -V rankwatch offers -M 'm:{a-zA-Z}={A-Za-z}'
            ;;
        *) return 1 ;;
    esac
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _rankwatch "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
    compdef _rankwatch rankwatch
fi
