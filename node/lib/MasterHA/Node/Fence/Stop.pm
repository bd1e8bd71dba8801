package MasterHA::Node::Fence::Stop;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(any min);

use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Node::Fence::File;
use MasterHA::Node::Fence::Identity   qw(has_hung_up is_listening is_same_boot);
use MasterHA::Node::Fence::LastBinlog qw(was_binlog_closed);
use MasterHA::Node::Fence::Servers    qw(open_files other_servers);
use MasterHA::Node::Fence::Start;
use MasterHA::Node::Process qw(can_still_act process_status signal_process);

our @EXPORT_OK = qw(stop_instance);

use constant {
    KILL_TIME    => 2,      # seconds kept from a clean shutdown, for the kill that follows it
    DAEMON_TICKS => 200,    # from a daemon's reading of its options to its last fork
};

# Ends the recorded process, and each restart that began before the tick `since` and so may have missed the fence file.
# Takes { identity, binlog (as recorded), since, timeout, on_wait }. Returns { killed, left (texts; none when done),
# restarts (spared) }; was_shutting_down if it has cut a shutdown short, and is_flushing if it has left one to finish.
sub stop_instance (%stop) {
    my $stop = { %stop, killed => {}, patience => now() + $stop{timeout} - min( KILL_TIME, $stop{timeout} / 2 ) };
    my @left;
    wait_until(
        $stop{timeout},
        sub () {
            @left = ( _stop_recorded($stop), _stop_restarts($stop), _still_dying($stop) );
            $stop{on_wait}->() if @left;
            return !@left || $stop->{is_hopeless};
        }
    );
    return {
        killed => [ sort { $a <=> $b } map { $_->{pid} } values $stop->{killed}->%* ],
        left   => \@left,
        $stop->%{qw(restarts was_shutting_down is_flushing)}
    };
}

sub _stop_recorded ($stop) {
    my $server = $stop->{identity};
    return if !is_same_boot($server) || !can_still_act($server);
    if ( _is_shutting_down($server) ) {
        return if $stop->{is_flushing} ||= _only_flushes($stop);
        return "process $server->{pid} is still shutting down" if now() < $stop->{patience};
    }
    $stop->{was_shutting_down} = 1 if !$stop->{killed}->%* && !is_listening( $server->@{qw(pid port)} );
    return _kill( $stop, $server );
}

# A shutdown closes the port first. Killing it then would only cost a crash recovery.
sub _is_shutting_down ($server) {
    my $status = process_status( $server->{pid} );
    return $status && $status->{state} !~ /[Tt]/ && !is_listening( $server->@{qw(pid port)} );
}

# With its sessions ended and its binlog closed it commits nothing more, however long InnoDB takes to write its pages.
sub _only_flushes ($stop) {
    my ( $server, $binlog ) = $stop->@{qw(identity binlog)};
    return 0 if !defined $binlog || $stop->{killed}->%* || !( was_binlog_closed($binlog) // 1 );
    my $stem  = $binlog =~ s/[0-9]+\z//r;
    my @files = open_files( $server->{pid} );
    return 0 if !@files || any { /\A\Q$stem\E[0-9]+\z/ } @files;
    return has_hung_up( $server->@{qw(pid port)} ) ? 1 : 0;
}

# After a kill the caller looks again, so a child that was forked between the look and the kill is found too.
sub _stop_restarts ($stop) {
    my ( @left, @spared );
    for my $server ( grep { $_->{instance} ne 'other' } other_servers( $stop->{identity} ) ) {
        my $process = $server->{process};
        if ( $server->{instance} eq 'unsure' ) {
            push @left, "cannot tell whether process $process->{pid} is a restart of this server";
        }
        elsif ( _may_have_missed_fence( $stop, $server ) ) {
            push @left, _kill( $stop, $process );
            $stop->{last_kill} = MasterHA::Node::Fence::File::current_tick();
        }
        else { push @spared, $server }
    }
    $stop->{restarts} = \@spared;
    return @left;
}

# With --daemonize the process that serves is younger than the one that read the options.
sub _may_have_missed_fence ( $stop, $server ) {
    my $started = $server->{process}{start_time};
    return 1 if $started <= $stop->{since};
    return 0 if $stop->{since} < 0;
    return 0 if $started > $stop->{since} + DAEMON_TICKS && $started > ( $stop->{last_kill} // -1 );
    return eval {
        MasterHA::Node::Fence::Start->new( launch => $server->{launch}, build => $stop->{identity}{build} )
            ->value('daemonize');
    };
}

sub _kill ( $stop, $process ) {
    my $sent = eval { signal_process( $process, 'KILL' ) };
    if ( !defined $sent ) {
        $stop->{is_hopeless} = 1;
        return $@ =~ s/\n\z//r;
    }
    $stop->{killed}{"$process->{pid}:$process->{start_time}"} = $process if $sent;
    return "process $process->{pid} has not ended since it was killed; it may be stuck in the kernel, on a disk";
}

# A process that is half gone no longer shows its binary, so the search for servers would overlook it.
sub _still_dying ($stop) {
    return map { "process $_->{pid} is still ending" } grep { can_still_act($_) } values $stop->{killed}->%*;
}

1;
