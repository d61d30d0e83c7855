# Writes the rules of fovea.fish.in. See read.awk.

function print_option(c, o,    rule) {
    rule = "-l " long[c, o] (letter[c, o] == "" ? "" : " -s " letter[c, o])
    if (value[c, o] != "")
        rule = rule (is_path[c, o] ? " -r -F" : " -x")
    if (choices[c, o] != "")
        rule = rule " -a " single_quoted(choices[c, o])
    print "complete -c fovea -n '__fovea_takes_options " command[c] "' " rule " -d " single_quoted(help[c, o])
}

function fill(name,    c, o) {
    for (c = 1; c <= commands; c++) {
        print "\ncomplete -c fovea -n __fovea_needs_command -a " command[c] " -d " single_quoted(summary[c])
        if (operands[c] == "file")
            print "complete -c fovea -n '__fovea_runs " command[c] "' -F"
        if (operands[c] == "program")
            print "complete -c fovea -n '__fovea_runs " command[c] "' -a '(__fovea_program)'"
        for (o = 1; o <= options[c]; o++)
            print_option(c, o)
    }
}
