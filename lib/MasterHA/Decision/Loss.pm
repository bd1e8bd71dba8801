package MasterHA::Decision::Loss;
use MasterHA::Class;

use MasterHA::Node::Position qw(compare_positions position_text);
use Types::Standard          qw(Bool Enum HashRef Int Maybe Num Str);

# Did the failover lose an acknowledged commit? "none lost" needs proof.

# An unfenced master goes back to asynchronous commits when its time-out has passed; an hour is time to act.
use constant LONG_SEMI_SYNC_TIMEOUT => 3600;

# Why the dead master's binlog was not read to its end; undef if it was.
has binlog_problem => ( is => 'ro', isa => Maybe [Str] );

# No process can add to that binlog; and it has lost nothing in a reboot.
has [qw(binlog_is_final binlog_is_durable is_fenced)] => ( is => 'ro', isa => Bool, default => 0 );

# From healthy days: { settings, is_active, acknowledgers }, that many seconds ago.
has semi_sync             => ( is => 'ro', isa => Maybe [HashRef] );
has record_age            => ( is => 'ro', isa => Maybe [Num] );
has acknowledgers_reached => ( is => 'ro', isa => Int, default => 0 );

# Where the master was last seen, how far any replica had received, and how far the new master got.
has [qw(seen_position received_position rescued_position)] => ( is => 'ro', isa => Maybe [HashRef] );

# In GTID mode: those that the master was seen to have and the new master has not.
has missing_gtids => ( is => 'ro', isa => Maybe [Str] );
has flavor        => ( is => 'ro', isa => Maybe [ Enum [qw(mysql mariadb)] ] );

# { verdict => 'none lost' | 'lost' | 'unknown', reason }
sub verdict ($self) {
    my $lost = $self->_known_loss;
    return { verdict => 'lost', reason => $lost } if $lost;

    my $binlog_doubt = $self->_doubt_of_binlog
        // return { verdict => 'none lost', reason => "the old master's final binlog was read to its end" };
    my $semi_sync_doubt = $self->_doubt_of_semi_sync // return {
        verdict => 'none lost',
        reason  => 'lossless semi-sync had put every acknowledged commit on a replica that was reached'
    };
    return { verdict => 'unknown', reason => "$binlog_doubt, and $semi_sync_doubt" };
}

# Why these semi-sync facts would not prove that nothing is lost when the master is cut off; undef if they would.
sub weakness_of ( $class, $semi_sync, $needed_seconds = LONG_SEMI_SYNC_TIMEOUT ) {
    return 'replication was not known to be semi-synchronous' if !$semi_sync;
    return 'the record of the semi-sync settings is too old'  if $semi_sync->{is_stale};
    my %setting = map { s/\Arpl_semi_sync_master_//r => $semi_sync->{settings}{$_} } keys %{ $semi_sync->{settings} };
    return 'semi-sync had fallen back to asynchronous replication' if !$semi_sync->{is_active};
    return 'semi-sync does not wait at AFTER_SYNC'               if ( $setting{wait_point}    // q{} ) ne 'AFTER_SYNC';
    return 'semi-sync stops waiting when no replica is attached' if ( $setting{wait_no_slave} // 'ON' ) eq 'OFF';
    return sprintf 'semi-sync stops waiting after %g s', $setting{timeout} / 1000
        if $setting{timeout} < 1000 * $needed_seconds;
    return undef;
}

sub _known_loss ($self) {
    return undef if $self->_may_be_unacknowledged;
    my $gtids = $self->missing_gtids;
    return length $gtids ? "the old master had committed $gtids" : undef if defined $gtids;

    # In a later file there may be nothing but headers.
    my ( $seen, $rescued ) = ( $self->seen_position, $self->rescued_position );
    return undef if !$self->_was_seen_further || $seen->{file} ne $rescued->{file};
    return sprintf "the old master's binlog from %s to at least %s", position_text($rescued), position_text($seen);
}

# Lossless semi-sync writes a commit to the binlog before it is acknowledged to anyone.
# MySQL adds it to gtid_executed only afterwards.
sub _may_be_unacknowledged ($self) {
    return !!0 if length $self->missing_gtids && ( $self->flavor // q{} ) eq 'mysql';
    return !defined $self->_doubt_of_semi_sync;
}

sub _was_seen_further ($self) {
    my ( $seen, $rescued ) = ( $self->seen_position, $self->rescued_position );
    return $seen && $rescued && compare_positions( $seen, $rescued ) > 0;
}

sub _doubt_of_binlog ($self) {
    return "the old master's binlog was not read to its end (" . $self->binlog_problem . ')'
        if defined $self->binlog_problem;
    return 'the old master may have written more after its binlog was read' if !$self->binlog_is_final;
    return "the old master's host may have rebooted, without sync_binlog=1" if !$self->binlog_is_durable;
    return "the old master's binlog ends before " . position_text( $self->seen_position ) . ', where it was seen'
        if $self->_was_seen_further;
    return undef;
}

sub _doubt_of_semi_sync ($self) {
    my $semi_sync = $self->semi_sync;
    my $needed    = ( $self->record_age // 0 ) + ( $self->_has_bounded_wait ? 0 : LONG_SEMI_SYNC_TIMEOUT - 60 );
    my $weakness  = $self->weakness_of( $semi_sync, $needed );
    return $weakness if $weakness;
    my $unreached = $semi_sync->{acknowledgers} - $self->acknowledgers_reached;
    return undef if $unreached < ( $semi_sync->{settings}{rpl_semi_sync_master_wait_for_slave_count} // 1 );
    return "$unreached of the semi-sync replicas could not be reached";
}

# Has no commit waited for longer than the record is old? One that was waiting at the record had begun before it.
sub _has_bounded_wait ($self) {
    my ( $seen, $received ) = ( $self->seen_position, $self->received_position );
    return $self->is_fenced && $seen && $received && compare_positions( $seen, $received ) <= 0;
}

1;
