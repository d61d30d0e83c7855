# Writes the tables of fovea.zsh.in. See read.awk.

function action(c, o) {
    return is_path[c, o] ? "_files" : choices[c, o] == "" ? " " : "(" choices[c, o] ")"
}

function print_option(c, o,    text, takes) {
    text = "[" replace(replace(help[c, o], "[", "\\["), "]", "\\]") "]"
    takes = value[c, o] != ""
    if (takes)
        text = text ":" replace(value[c, o], ":", "\\:") ":" action(c, o)
    print "        " single_quoted("--" long[c, o] (takes ? "=" : "") text)
    if (letter[c, o] != "")
        print "        " single_quoted("-" letter[c, o] text)
}

function print_command(c,    o) {
    print "    " command[c] ") operands=" single_quoted(operands[c]) " specs=("
    for (o = 1; o <= options[c]; o++)
        print_option(c, o)
    print "    ) ;;"
}

function fill(name,    c) {
    for (c = 1; c <= commands; c++)
        if (name == "NAMES")
            print "    " single_quoted(command[c] ":" summary[c])
        else
            print_command(c)
}
