package MasterHA::Report::Paste;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';

use Exporter 'import';
use FindBin               qw($RealBin);
use List::Util            qw(uniq);
use MasterHA::Node::Shell qw(shell_line);

our @EXPORT_OK = qw(paste_lines program rejoin_line);

# Lines for a user to paste. A step is { into, on, lines }, where "on" is a server's name, or for the config a section.
# Each step's heading is a comment in its own language, so that pasting it too does no harm.

my %HEADING = (
    sql         => '-- in mysql on %s',
    shell       => '# on %s',
    option_file => '# under [mysqld] in the option file of %s',
    config      => '# under %s in the config',
    here        => '# on this host',
);

# Steps that differ only in their place are shown once, and so is a heading.
sub paste_lines (@steps) {
    my ( %places, @distinct, @lines );
    my $key_of = sub ($step) { join "\n", $step->{into}, @{ $step->{lines} } };
    for my $step (@steps) {
        push @distinct,                        $step if !$places{ $key_of->($step) };
        push @{ $places{ $key_of->($step) } }, $step->{on} // q{};
    }
    my $last = q{};
    for my $step (@distinct) {
        my $heading = $HEADING{ $step->{into} } =~ s/%s/join ', ', uniq @{ $places{ $key_of->($step) } }/er;
        push @lines, $heading eq $last ? () : $heading, @{ $step->{lines} };
        $last = $heading;
    }
    return @lines;
}

sub rejoin_line ( $config, $host, $port ) {
    return shell_line( 'masterha_rejoin', '--conf=' . $config->path, "--host=$host", "--port=$port" );
}

# Another of our commands, as it must be typed here: a checkout is not on the PATH.
sub program ($name) {
    my $ours    = "$RealBin/$name";
    my ($found) = grep { -f && -x } map { "$_/$name" } split /:/, $ENV{PATH} // q{};
    return !-x $ours || $found && join( ':', ( stat $found )[ 0, 1 ] ) eq join( ':', ( stat $ours )[ 0, 1 ] )
        ? $name
        : $ours;
}

1;
