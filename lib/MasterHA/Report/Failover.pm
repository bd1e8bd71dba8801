package MasterHA::Report::Failover;
use MasterHA::Class;

use List::Util              qw(any);
use MasterHA::Report::Paste qw(rejoin_line);
use Sys::Hostname           qw(hostname);
use Types::Standard         qw(HashRef Maybe Str);

# The failover report. Its lines are MHA's, because people's scripts read them, with ours added near the end.

has config                => ( is => 'ro', isa => 'MasterHA::Config', required => 1 );
has [qw(journal outcome)] => ( is => 'ro', isa => HashRef, required => 1 );
has log_file              => ( is => 'ro', isa => Maybe [Str] );

sub subject ($self) {
    my $outcome = $self->outcome;
    my $loss    = $outcome->{is_promoted} ? $self->journal->{commit}{loss} : {};
    return join ' ', $self->config->app . ': MySQL Master failover', $self->_old,
        $outcome->{is_promoted}               ? ( 'to',   $self->_new ) : (),
        ( $loss->{verdict} // q{} ) eq 'lost' ? ( 'lost', $loss->{amount} // 'commits' )
        : $outcome->{is_refused}              ? 'refused'
        : $outcome->{exit_code}               ? ()
        :                                       'succeeded';
}

sub body ($self) {
    my $place = join ':', hostname(), $self->log_file // ();
    my @lines = (
        $self->outcome->{is_refused}
        ? ( 'The failover was refused.', map { "ERROR: $_" } split /\n/, $self->outcome->{error} )
        : ( $self->_promotion_lines, $self->_replica_lines, $self->_reset_line, $self->_verdict_lines ),
        $self->last_line
    );
    return 'Master ' . $self->_old . " is down!\n\nCheck MHA Manager logs at $place for details.\n\n" . join q{},
        map { tr/\x00-\x1f/ /r . "\n" } @lines;
}

# In a sentence or two.
sub summary ($self) {
    my ( $outcome, $commit ) = ( $self->outcome, $self->journal->{commit} );
    return $self->last_line . " Loss verdict: $commit->{loss}{verdict}." if $outcome->{exit_code} != 1;
    return sprintf 'The failover of %s %s: %s', $self->_old, $outcome->{is_refused} ? 'was refused' : 'was given up',
        $outcome->{error};
}

sub text ($self) {
    return "\n----- Failover Report -----\n\n" . $self->subject . "\n\n" . $self->body;
}

sub last_line ($self) {
    my $code = $self->outcome->{exit_code};
    return q{Got Error so couldn't continue failover from here.} if $code == 1;
    return
          'Master failover to '
        . $self->_new
        . ( $code ? ' done, but recovery on slave partially failed.' : ' completed successfully.' );
}

sub _promotion_lines ($self) {
    my ( $outcome, $commit ) = ( $self->outcome, $self->journal->{commit} );
    my @lines =
        $outcome->{is_interactive}
        ? 'Started manual(interactive) failover.'
        : 'Started automated(non-interactive) failover.';
    push @lines, 'This run resumed one that was interrupted; hooks may have run twice.' if $outcome->{facts}{rerun};
    push @lines, 'Invalidated master IP address on ' . $self->_old if $outcome->{address_was_withdrawn};
    push @lines, $self->_old . ': WARN: master_ip_failover_script did not invalidate the master IP address.'
        if !$outcome->{address_was_withdrawn} && $self->_has_ip_hook( $self->journal->{old_master} );
    return @lines if !$commit;

    push @lines, "The latest slave $commit->{latest} has all relay logs for recovery."
        if !$self->journal->{uses_gtid} && !grep { defined $_->{error} } @{ $outcome->{replicas} };
    push @lines, 'Selected ' . $self->_new . ' as a new master.', $self->_new . ': OK: Applying all logs succeeded.';
    push @lines, $self->_new . ': OK: Activated master IP address.' if $outcome->{address_was_activated};
    push @lines, $self->_new . ': WARN: master_ip_failover_script did not activate the master IP address.'
        if !$outcome->{address_was_activated} && $self->_has_ip_hook( $commit->{new_master} );
    return @lines, @{ $outcome->{notes} };
}

sub _has_ip_hook ( $self, $server ) {
    return any { $_->id eq $server->{id} && defined $_->master_ip_failover_script } $self->config->servers;
}

sub _replica_lines ($self) {
    my @replicas = @{ $self->outcome->{replicas} };
    my @levelled = $self->journal->{uses_gtid} ? () : grep { !defined $_->{error} } @replicas;
    return (
        map {
            "$_->{label}: "
                . (
                $_->{was_fed}
                ? 'Generating differential relay logs succeeded.'
                : 'This host has the latest relay log events.'
                )
        } @levelled
        ),
        map { $self->_replica_line($_) } @replicas;
}

sub _replica_line ( $self, $replica ) {
    my $label = $replica->{label};
    if ( defined $replica->{error} ) {
        my $command = rejoin_line( $self->config, @$replica{qw(hostname port)} );
        return "$label: ERROR: Left behind: $replica->{error}", "$label: To finish it later: $command";
    }
    return "$label: OK: Applying all logs succeeded. Not repointed (--skip_change_master)."
        if !$replica->{is_repointed};
    return
          "$label: OK: "
        . ( $self->journal->{uses_gtid} ? q{} : 'Applying all logs succeeded. ' )
        . 'Slave started, replicating from '
        . $self->_new;
}

sub _reset_line ($self) {
    my $reset = $self->outcome->{reset} // 'skipped';
    return if $reset eq 'skipped';
    return $self->_new
        . ( $reset eq 'done' ? ': Resetting slave info succeeded.' : ": ERROR: Resetting slave info failed: $reset" );
}

sub _verdict_lines ($self) {
    my ( $outcome, $commit ) = ( $self->outcome, $self->journal->{commit} );
    my ( $fence,   $pins )   = @$outcome{qw(fence pins)};
    return (
        sprintf( 'fenced: %s (%s)', $fence->{is_fenced} ? 'yes' : 'no', $fence->{text} ),
        $fence->{file}    ? "Fence file on the old master: $fence->{file}. masterha_rejoin makes it a replica's." : (),
        $commit           ? "loss verdict: $commit->{loss}{verdict} ($commit->{loss}{reason})"                    : (),
        $outcome->{spool} ? "The old master's last events are kept in $outcome->{spool}."                         : (),
        $pins
        ? "Relay logs for the replicas left behind are kept on the new master: $pins->{logs}{dir}/*.masterha-$pins->{logs}{pin}."
        : (),
        defined $outcome->{error} ? "ERROR: $outcome->{error}" : (),
        $outcome->{advice} // (),
    );
}

sub _old ($self) { return $self->journal->{old_master}{label} }
sub _new ($self) { return $self->journal->{commit}{new_master}{label} }

1;
