# Writes the tables of fovea.bash.in. See read.awk.

function print_command(c,    o, words) {
    for (o = 1; o <= options[c]; o++)
        words = words (o > 1 ? " " : "") "--" long[c, o]
    printf "    %s) operands=%s options=%s ;;\n", command[c], single_quoted(operands[c]), single_quoted(words)
}

function print_values(c,    o, pattern) {
    for (o = 1; o <= options[c]; o++) {
        if (value[c, o] == "")
            continue
        pattern = command[c] ":--" long[c, o] (letter[c, o] == "" ? "" : " | " command[c] ":-" letter[c, o])
        printf "    %s) %s ;;\n", pattern, is_path[c, o] ? "_fovea_files" : "_fovea_offer " single_quoted(choices[c, o])
    }
}

function fill(name,    c) {
    for (c = 1; c <= commands; c++)
        if (name == "NAMES")
            print "        " command[c]
        else if (name == "COMMANDS")
            print_command(c)
        else
            print_values(c)
}
