# Tab completion of rankwatch in fish. See `rankwatch completion --help`.
function __rankwatch_complete
    set -l before (commandline -opc)
    set -l begun (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $before[1])
    command -q -- $program; or set program rankwatch
    command -q -- $program; or return
    set -lx _RANKWATCH_COMPLETE line_complete
    set -lx _RANKWATCH_LINE (string join ' ' -- (string escape -- $before) "$begun")
    set -l answer (command $program 2>/dev/null </dev/null)
    set -l flag (string match -r -- '^--[^=]*=' "$begun")
    set -l value (string replace -r -- '^--[^=]*=' '' "$begun")
    set -l offers
    switch "$answer[1]"
        case file
            set offers (__fish_complete_path "$value")
        case dir
            set offers (__fish_complete_directories "$value")
        case words
            set offers $answer[2..-1]
    end
    string join \n -- "$flag"$offers
end

complete --command rankwatch --erase
complete --command rankwatch --no-files --keep-order --arguments '(__rankwatch_complete)'
