package MasterHA::Node::Service;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Node::Spawn qw(spawn_program);

# Runs a command that starts or stops mysqld. Whatever that leaves running outlives our session.

use constant SHOWN_BYTES => 1000;

# Takes { command, seconds }. Returns the end of its { output }, and its { exit_code } if it has ended by then.
sub run_service_command ( $arguments, $ ) {

    # Not a pipe: a mysqld that inherits this must not block on it, or lose its reader.
    open my $output, '+>>', undef       or die "cannot make a temporary file: $!\n";    ## no critic (RequireBriefOpen)
    open my $input,  '<',   '/dev/null' or die "cannot open /dev/null: $!\n";           ## no critic (RequireBriefOpen)

    # The outer shell reaps a mysqld that stays in the foreground, whose zombie would keep the next one from starting.
    my @words = ( '/bin/sh', '-c', '/bin/sh -c "$1"; exit', 'masterha', $arguments->{command} );
    my $pid   = spawn_program( \@words, leads => 'session', streams => [ $input, $output, $output ] )
        // die "cannot fork: $!\n";

    local $? = 0;
    my $has_ended = wait_until( $arguments->{seconds}, sub () { waitpid $pid, POSIX::WNOHANG() } );
    my $size      = -s $output || 0;
    sysseek $output, $size > SHOWN_BYTES ? $size - SHOWN_BYTES : 0, 0;
    sysread $output, my ($text), SHOWN_BYTES;
    return { output => $text, $has_ended ? ( exit_code => $? >> 8 || $? ) : () };
}

1;
