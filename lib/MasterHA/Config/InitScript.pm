package MasterHA::Config::InitScript;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';

use MasterHA::Error qw(fail);
use MasterHA::Hook::Process;

use constant MAX_BYTES => 1024 * 1024;

# Runs init_conf_load_script and returns what it prints, as a section. That is secret, so no message quotes it.
sub section ( $reader, $command, $timeout ) {
    my $section = { name => 'server default', values => {}, origins => {} };
    my $number  = 0;
    for my $line ( split /\r?\n/, _output( $command, $timeout ) ) {
        my $where = 'Output of init_conf_load_script, line ' . ++$number;
        next if $line =~ /\A\s*(?:[#;]|\z)/;
        if ( $line =~ /\A\s*([^=\s]+)\s*=(.*)/s ) { $reader->set( $section, lc "$1", "$2", $where ) }
        else { $reader->error( $where, 'Expected name=value. Print other text to stderr.' ) }
    }
    return $section;
}

sub _output ( $command, $timeout ) {
    pipe my $from_script, my $to_us or fail("Cannot run init_conf_load_script: $!.");
    my $script = MasterHA::Hook::Process->new( command => $command, timeout => $timeout, stdout => $to_us )->start;
    $from_script->blocking(0);

    # The end of the script counts, not the end of the pipe, which an agent that it started may hold open.
    my $output = '';
    my $drain  = sub {
        while ( sysread $from_script, $output, 65_536, length $output ) {
            fail( 'init_conf_load_script printed more than 1 MB. It should print only name=value lines.',
                kind => 'config' )
                if length $output > MAX_BYTES;
        }
    };
    my $result = $script->wait($drain);
    fail( 'init_conf_load_script ' . $result->text . '. Run it by hand to see why.', kind => 'config' )
        if !$result->is_ok;
    $drain->();
    return $output;
}

1;
