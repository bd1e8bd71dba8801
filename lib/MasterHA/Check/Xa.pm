package MasterHA::Check::Xa;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Decision::Finding  qw(finding);
use MasterHA::Error              qw(or_undef);
use MasterHA::Node::Clock        qw(wait_until);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::State::Journal;
use MasterHA::State::MasterRecord qw(load_record);
use Types::Standard               qw(HashRef);

# What servers do to XA transactions at a crash, or without log_slave_updates, and report nowhere.

# Clients may use one id again and again, so a single look proves nothing.
use constant { LOOKS => 10, WAIT_SECONDS => 1 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1, handles => ['master'] );

# By id: those that an earlier check found damaged; and what this one has found, where it has looked.
has _was_damaged => ( is => 'lazy', isa => HashRef );
has _damage => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub findings ($self) {
    return map { $self->findings_of($_) } $self->_replicas;
}

# Those that have forgotten or repeated XA transactions. One that is away stays what it was.
sub damaged_ids ($self) {
    my %is_damaged = ( %{ $self->_was_damaged }, map { $_->id => $self->_damage_of($_) } $self->_replicas );
    my @ids        = sort grep { $is_damaged{$_} } keys %is_damaged;
    return @ids;
}

sub _replicas ($self) {
    my $master = $self->master;
    return if !$master || !$master->is_alive;
    return grep { $self->topology->channel_within($_) && $_->id ne $master->id } $self->topology->alive;
}

sub findings_of ( $self, $replica ) {
    return $self->_of_inherited($replica), $self->_of_restart($replica), $self->_of_crash($replica);
}

# Those that the master took over in its failover, and has ended without telling its replicas.
sub _of_inherited ( $self, $replica ) {
    return if $self->master->logs_end_of_inherited_xa;
    my $left = or_undef {
        my @held         = $self->_xa($replica)->prepared or return;
        my %is_inherited = map  { $_ => 1 } $self->_inherited;
        my @ids          = grep { $is_inherited{$_} } @held or return;
        join '; ', $self->_ended_on_master(@ids);
    };
    return if !length $left;
    return finding(
        warning => 'xa_not_ended',
        $replica,
        "the master has ended XA transactions without logging that, and here they are still prepared: $left",
        'End each as on the master, with sql_log_bin=0. log_slave_updates=ON prevents this',
        is_alarm => 1
    );
}

sub _of_restart ( $self, $replica ) {
    my $damage = $self->_damage_of($replica);
    return finding(
        warning => 'xa_forgotten',
        $replica, "without log_slave_updates, MySQL forgets XA transactions at a restart, and $damage",
        'With that on, use masterha_rejoin --rebuild', is_alarm => 1
    ) if $damage;
    return if !$replica->forgets_xa || !$replica->has_seen_xa;
    return finding(
        warning => 'xa_unlogged',
        $replica, 'XA is in use, and without log_slave_updates MySQL would damage this replica at a restart',
        'Turn that on, and then rebuild it'
    );
}

sub _damage_of ( $self, $replica ) {
    return $self->_damage->{ $replica->id } //= $self->_look_for_damage($replica) || q{};
}

sub _look_for_damage ( $self, $replica ) {
    return undef if $replica->flavor ne 'mysql';
    my $channel = $self->topology->channel_within($replica);
    my $source  = $self->topology->source_of($channel);
    my $known   = $self->_was_damaged->{ $replica->id } && 'an earlier check has found that here';
    return $known if !$source->is_alive;
    my $holes = $replica->unlogged_holes($source);
    return undef if !$replica->forgets_xa && $holes->is_empty;
    my $found =
           $channel->gtid_use
        && $self->_is_level($replica)
        && or_undef { $self->_forgotten( $replica, $holes ) // $self->_repeated($replica) };
    return $found || $known && !$self->_is_mended( $replica, $holes ) && $known;
}

# It takes a level replica to prove the damage, so finding none clears nobody.
sub _is_mended ( $self, $replica, $holes ) {
    return $holes->is_empty && or_undef {
        my %is_ended = map { $_ => 1 } $self->_ended_on_master( $self->_xa($replica)->prepared );
        !grep { $is_ended{$_} } $self->_xa($replica)->prepared;
    };
}

# An older master that crashes after it has logged an XA PREPARE can come back without that transaction.
sub _of_crash ( $self, $replica ) {
    my $master = $self->master;
    return if $master->dialect->is_mysql_since( 8, 0, 30 ) || !( $master->has_seen_xa || $replica->has_seen_xa );
    return if $self->topology->source_of( $self->topology->channel_within($replica) )->id ne $master->id;
    my $ids = $self->_is_level($replica) && or_undef { join '; ', $self->_unknown_to_master($replica) } or return;
    return finding(
        warning => 'xa_orphaned',
        $replica,
        "it holds prepared XA transactions that the master does not have, as after a crash there: $ids",
        'Unless the master has their rows, XA ROLLBACK each here, with sql_log_bin=0',
        is_alarm => 1
    );
}

# Behind the master, a parallel applier has holes of its own, and no wait would end in time.
sub _is_level ( $self, $replica ) {
    my $channel = $self->topology->channel_within($replica);
    return $channel->is_receiving && $channel->applier_runs && !$channel->lag;
}

sub _forgotten ( $self, $replica, $holes ) {
    return undef if $holes->is_empty || $self->_reaches( $replica, $holes );
    my $channel = $self->_server($replica)->replication( $self->topology->channel_within($replica)->name )->channel;
    return $channel->lag // 1 ? undef : 'it no longer has ' . $holes->text;
}

# It has fetched their XA PREPARE again, and not their end, whose GTID it has kept.
sub _repeated ( $self, $replica ) {
    my ($id) = $self->_unknown_to_master($replica) or return undef;
    return "it has prepared some again that had ended, such as $id";
}

# Those that stay prepared here although it has applied all that the master has logged.
sub _unknown_to_master ( $self, $replica ) {
    return if grep( { $_->is_in_use } @{ $replica->channels } ) > 1;
    my @ids = $self->_xa($replica)->prepared or return;
    my %is_inherited = map { $_ => 1 } $self->master->logs_end_of_inherited_xa ? () : $self->_inherited;
    @ids = grep { !$is_inherited{$_} } @ids;
    my %is_held;
    for ( 1 .. LOOKS ) {
        @ids = $self->_ended_on_master(@ids) or return;
        return if !$self->_catches_up($replica);
        %is_held = map  { $_ => 1 } $self->_xa($replica)->prepared;
        @ids     = grep { $is_held{$_} } @ids or return;
    }

    # A reader can prepare one here, too.
    return $self->_xa($replica)->count_lasting_writers > keys(%is_held) - @ids ? @ids : ();
}

sub _catches_up ( $self, $replica ) {
    my ( $master, $channel ) = ( $self->_server( $self->master ), $self->topology->channel_within($replica) );
    return $self->_reaches( $replica, gtid_set( mysql => $master->value('@@GLOBAL.gtid_executed') ) )
        if $replica->flavor eq 'mysql' && $channel->gtid_use;
    my ( $end, $replication ) = ( $master->binlog_position, $self->_server($replica)->replication( $channel->name ) );
    return wait_until( WAIT_SECONDS, sub () { !is_before( $replication->channel->executed, $end ) } );
}

sub _reaches ( $self, $replica, $gtids ) {
    return !$self->_server($replica)
        ->value( sprintf q{WAIT_FOR_EXECUTED_GTID_SET('%s', %d)}, $gtids->text, WAIT_SECONDS );
}

sub _ended_on_master ( $self, @ids ) {
    my %is_prepared = map { $_ => 1 } $self->_xa( $self->master )->prepared;
    return grep { !$is_prepared{$_} } @ids;
}

# The record may be another user's.
sub _build__was_damaged ($self) {
    my $ids = $self->master && or_undef { load_record( $self->cluster->state, $self->master->id )->{xa_damaged} };
    return { map { $_ => 1 } @{ $ids // [] } };
}

sub _inherited ($self)              { return MasterHA::State::Journal->inherited_xa( $self->cluster->state ) }
sub _server    ( $self, $snapshot ) { return $self->cluster->server( $snapshot->config ) }
sub _xa        ( $self, $snapshot ) { return $self->_server($snapshot)->xa }

1;
