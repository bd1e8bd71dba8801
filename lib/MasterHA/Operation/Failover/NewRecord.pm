package MasterHA::Operation::Failover::NewRecord;
use MasterHA::Class;

use MasterHA::Error qw(attempt best_effort);
use MasterHA::State::BinlogAlarm;
use MasterHA::State::MasterRecord qw(facts_for_record save_record);

# The new master can die before any monitor has seen it. This is its first record: with it, that crash is fenced, its
# binlog is read and its semi-sync is carried on, like any other.

use constant IDENTIFY_SECONDS => 2;

has promotion => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::Promotion',
    required => 1,
    handles  => [qw(log journal cluster survivor)],
);

has [qw(_request _identity)] => ( is => 'rw' );

# Does not wait for the answer.
sub ask_host ($self) {
    my $survivor = $self->survivor;
    return if $self->_request || defined $survivor->relay_logs->why_unreachable;
    my %process = map { $_ => $survivor->snapshot->variable($_) } qw(port datadir pid_file);
    attempt { $self->_request( $survivor->host->ask( identify => \%process ) ) };
    return;
}

# A login that is still under way must not hold up the replicas, so the record may go without the process for now.
sub save ($self) {
    $self->_collect if $self->survivor->relay_logs->is_at_hand;
    return $self->_write;
}

sub complete ($self) {
    return if $self->_identity;
    $self->ask_host;
    $self->_collect;
    return $self->_identity && $self->_write;
}

sub _collect ($self) {
    my $request = $self->_request or return;
    $self->_request(undef);
    attempt { $self->_identity( $request->result( timeout => IDENTIFY_SECONDS )->{identity} ) };
    return;
}

# An alarm about the old master's binlog goes with its record. The verdict tells of that break.
sub _write ($self) {
    MasterHA::State::BinlogAlarm->new( state => $self->cluster->state )->remove;
    return best_effort { save_record( $self->cluster->state, $self->_record ) } $self->log, 'warning';
}

# Its semi-sync is there to be carried on. Without watched_until, that proves nothing.
sub _record ($self) {
    my ( $snapshot, $commit ) = ( $self->survivor->snapshot, $self->journal->get('commit') );
    my $settings = $self->promotion->semi_sync->settings;
    return {
        facts_for_record($snapshot),
        seen_at        => time,
        server_ids     => { %{ $self->cluster->server_ids } },
        position       => $commit->{start_position},
        start_position => $commit->{start_position},
        gtids          => $commit->{goal_gtids},
        semi_sync      => $settings && { settings => $settings, is_active => 1, acknowledgers => 0 },
        events         => $self->journal->get('record')->{events},
        xa_damaged     => [ grep { $_ ne $snapshot->id } @{ $self->journal->get('record')->{xa_damaged} // [] } ],
        identity       => $self->_identity,
    };
}

1;
