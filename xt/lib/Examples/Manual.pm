package Examples::Manual;
use v5.26;
use warnings;
use experimental 'signatures';

# Reads the examples out of the README, docs/ and the commands' manuals.

use Exporter 'import';
use Test::Cluster::Util qw(checkout slurp);

our @EXPORT_OK = qw(all_examples output_pattern);

# Each is { file, text, shown }: one command and the output that is shown for it, or a whole block of anything else.
sub all_examples () {
    my $top = checkout();
    my @examples;
    for my $path ( glob qq{"$top/README.md" "$top/docs/*.md" "$top/bin/*" "$top/node/bin/*"} ) {
        my @found = $path =~ /[.]md\z/ ? _in_markdown( slurp($path) ) : _in_pod( slurp($path) );
        push @examples, map { +{ %$_, file => substr $path, 1 + length $top } } @found;
    }
    return @examples;
}

# Matches an output that has these lines in this order. Numbers, versions and columns' widths may differ, and "..." is any text.
sub output_pattern ($shown) {
    my $lines = join '\n(?:.*\n)*?', map { _line_pattern($_) } split /\n/, $shown;
    return qr/^$lines$/m;
}

sub _line_pattern ($line) {
    return $line =~
        s{([.]{3})|([\d.]+-MariaDB[^, ]*)|(\b\d+\b)|( {2,})|(.)}{$1 ? '.*' : $2 ? '[^, ]+' : length $3 ? '\d+' : $4 ? ' {2,}' : "\Q$5"}ger;
}

# In running text, a command that names its config is complete, and so counts. FILE and OLD are placeholders.
sub _in_markdown ($text) {
    $text = $text =~ s/=FILE\b/=app1.cnf/gr =~ s/=OLD\b/=db1/gr;
    my @examples;
    while ( $text =~ /^ *```(\w*)\n(.*?)\n *```|`(masterha_\w+ [^`]*--conf=[^`]*)`/msg ) {
        my ( $language, $block ) = ( $1 // 'sh', $2 // $3 );
        my $has_commands = $language =~ /\A(?:sh|console)\z/ || $block =~ /\A(?:\$ |masterha_\w+ )/;
        push @examples, $has_commands ? _commands($block) : { text => $block };
    }
    return @examples;
}

sub _in_pod ($text) {
    my ($section) = $text =~ /^=head1 EXAMPLES\n(.*?)\n+^=/ms or return;
    my @blocks    = map { s/^  //gmr } grep { /\A / } split /\n{2,}/, "\n$section";
    return map { /\A\[\w/ ? { text => $_ } : _commands($_) } @blocks;
}

# A line goes with the one before it if it is indented, ends a loop, or uses its exit code.
sub _commands ($block) {
    return map { +{ text => s/ +# .*//gr } } split /\n+(?![ \n]|done\b|.*\$[?])/, $block if $block !~ /\A\$ /;
    return map { /\A\$ (.+)\n?((?s).*)/ ? { text => $1, shown => $2 } : () } split /\n+(?=\$ )/, $block;
}

1;
