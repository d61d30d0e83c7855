# Writes the sections of fovea.1.in. See read.awk.

function roff(text) {
    text = replace(text, "\\", "\\e")
    text = replace(text, "-", "\\-")
    text = replace(text, "'", "\\(aq")
    text = replace(text, "\"", "\\(dq")
    return "\\&" text
}

# A line that starts with a capital starts a statement; any other continues one.
function print_details(c,    count, lines, i) {
    count = split(details[c], lines, "\n")
    for (i = 1; i <= count; i++)
        print (i > 1 && lines[i] ~ /^[A-Z]/ ? ".br\n" : "") roff(lines[i])
}

function print_option(c, o) {
    print ".TP"
    if (letter[c, o] != "")
        printf "\\fB%s\\fR, ", roff("-" letter[c, o])
    printf "\\fB%s\\fR", roff("--" long[c, o])
    print (value[c, o] == "" ? "" : " \\fI" roff(value[c, o]) "\\fR")
    print roff(help[c, o])
}

function print_command(c,    o, shares) {
    print ".SS " command[c]
    print "\\fB" roff(usage[c]) "\\fR\n.PP"
    print roff(toupper(substr(summary[c], 1, 1)) substr(summary[c], 2)) ".\n.PP"
    print_details(c)
    for (o = 1; o <= options[c]; o++)
        if (setting[c, o])
            shares = 1
        else
            print_option(c, o)
    if (shares)
        print ".PP\nIt also takes the\n.BR SETTINGS ."
}

function print_settings(c,    o) {
    for (o = 1; o <= options[c]; o++)
        if (setting[c, o] && !printed[long[c, o]]++)
            print_option(c, o)
}

function fill(name,    c) {
    for (c = 1; c <= commands; c++)
        if (name == "COMMANDS")
            print_command(c)
        else
            print_settings(c)
}
