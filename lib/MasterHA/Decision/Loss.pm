package MasterHA::Decision::Loss;
use MasterHA::Class;

use MasterHA::Node::Position qw(compare_positions position_text);
use Types::Standard          qw(ArrayRef Bool Dict HashRef Maybe Num Str);

# Did the failover lose an acknowledged commit? "none lost" needs proof.

use constant {
    # An unfenced master goes back to asynchronous commits when its time-out has passed; an hour is time to act.
    LONG_SEMI_SYNC_TIMEOUT => 3600,
    START_OF_FILE          => 4,
};

# From Decision::KnownLoss: acknowledged commits that are missing, and commits in a binlog that could not be reached.
has [qw(shortfall unread)] => ( is => 'ro', isa => Maybe [ Dict [ amount => Str, detail => Str ] ] );

# Why the dead master's binlog was not read to its end; and what the monitor saw go wrong with it.
has [qw(binlog_problem binlog_break)] => ( is => 'ro', isa => Maybe [Str] );

# No process can add to that binlog; it has lost nothing in a reboot; the master would not have gone on without it.
has [qw(binlog_is_final binlog_is_durable dies_with_binlog is_fenced)] => ( is => 'ro', isa => Bool, default => 0 );

# From healthy days: { settings, is_active, on_since, waited }, that many seconds ago; and nothing since can have escaped us.
has semi_sync   => ( is => 'ro', isa => Maybe [HashRef] );
has record_age  => ( is => 'ro', isa => Maybe [Num] );
has was_watched => ( is => 'ro', isa => Bool, default => 0 );

# The semi-sync replicas that may have acknowledged more than the new master has, and cannot vouch for it now.
has sole_holders => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

# Where the master was last seen, and how far the new master got.
has [qw(seen_position rescued_position)] => ( is => 'ro', isa => Maybe [HashRef] );

# { verdict => 'none lost' | 'lost' | 'unknown', reason }, and the amount of what is lost.
sub verdict ($self) {
    return $self->_lost( $self->shortfall ) if $self->shortfall;
    my $binlog_doubt = $self->doubt_of_binlog
        // return { verdict => 'none lost', reason => "the old master's final binlog was read to its end" };
    my $semi_sync_doubt = $self->_doubt_of_logging // $self->_doubt_of_semi_sync // return {
        verdict => 'none lost',
        reason  => 'lossless semi-sync had put every acknowledged commit on a replica that was reached'
    };
    return $self->_lost( $self->unread ) if $self->unread;
    return { verdict => 'unknown', reason => $self->_doubt_of_logging // "$binlog_doubt, and $semi_sync_doubt" };
}

# Why these semi-sync facts would not prove that nothing is lost when the master is cut off; undef if they would.
sub weakness_of ( $class, $semi_sync, $needed_seconds = LONG_SEMI_SYNC_TIMEOUT ) {
    return 'replication was not known to be semi-synchronous' if !$semi_sync;
    my %setting = map { s/\Arpl_semi_sync_master_//r => $semi_sync->{settings}{$_} } keys %{ $semi_sync->{settings} };
    return 'semi-sync had fallen back to asynchronous replication' if !$semi_sync->{is_active};
    return 'semi-sync does not wait at AFTER_SYNC'               if ( $setting{wait_point}    // q{} ) ne 'AFTER_SYNC';
    return 'semi-sync stops waiting when no replica is attached' if ( $setting{wait_no_slave} // 'ON' ) eq 'OFF';
    return sprintf 'semi-sync stops waiting after %g s', $setting{timeout} / 1000
        if $setting{timeout} < 1000 * $needed_seconds;
    return undef;
}

# Why that binlog does not show all that the old master committed; undef if it does.
sub doubt_of_binlog ($self) {
    my ( $seen, $rescued ) = ( $self->seen_position, $self->rescued_position );
    return $self->_doubt_of_logging if defined $self->_doubt_of_logging;
    return "the old master's binlog was not read to its end (" . $self->binlog_problem . ')'
        if defined $self->binlog_problem;
    return 'the old master may have written more after its binlog was read' if !$self->binlog_is_final;
    return "the old master's host may have rebooted, without sync_binlog=1" if !$self->binlog_is_durable;
    return "the old master's binlog ends before " . position_text($seen) . ', where it was seen'
        if $seen && $rescued && compare_positions( $seen, $rescued ) > 0;
    return undef;
}

sub _lost ( $self, $what ) {
    my @holders = @{ $self->sole_holders };
    return {
        verdict => 'lost',
        amount  => $what->{amount},
        reason  => "$what->{amount}: $what->{detail}"
            . ( @holders ? '; ask ' . join( ' and ', @holders ) . ' for them' : q{} )
    };
}

# A commit that is not logged, or is logged in another history, passes by the binlog and by semi-sync alike.
sub _doubt_of_logging ($self) {
    return 'the old master was seen in trouble: ' . $self->binlog_break if defined $self->binlog_break;
    my $end = $self->rescued_position;
    return undef if $self->dies_with_binlog || !$end || $end->{pos} > START_OF_FILE;
    return "the old master may have failed to create $end->{file}, and gone on without a binlog";
}

sub _doubt_of_semi_sync ($self) {
    my $semi_sync = $self->semi_sync;
    return 'the master was not watched to its end, so semi-sync may have been off' if $semi_sync && !$self->was_watched;
    my $weakness = $self->weakness_of( $semi_sync, $self->_longest_wait );
    return $weakness if $weakness;
    my ( $since, $rescued ) = ( $semi_sync->{on_since}, $self->rescued_position );
    return 'semi-sync may have been off for the commits up to ' . position_text($since)
        if $since && $rescued && compare_positions( $rescued, $since ) < 0;
    my @holders = @{ $self->sole_holders };
    return undef if @holders < ( $semi_sync->{settings}{rpl_semi_sync_master_wait_for_slave_count} // 1 );
    return join( ' and ', @holders ) . ' may have been alone in holding an acknowledged commit';
}

# How long a commit can have waited for its acknowledgement. Only a fence puts an end to that.
sub _longest_wait ($self) {
    my $waited = $self->semi_sync && $self->semi_sync->{waited};
    my $so_far = ( $self->record_age // 0 ) + ( $waited // 0 );
    return $so_far + ( $self->is_fenced && defined $waited ? 0 : LONG_SEMI_SYNC_TIMEOUT - 60 );
}

1;
