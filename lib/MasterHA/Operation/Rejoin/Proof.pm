package MasterHA::Operation::Rejoin::Proof;
use MasterHA::Class;

use MasterHA::Decision::BinlogReach qw(binlog_reach);
use MasterHA::Decision::Coverage    qw(unproved_gtids);
use MasterHA::Error                 qw(attempt error_kind error_text);
use MasterHA::Node::Position        qw(position_text);
use MasterHA::Operation::Rejoin::Channel;
use MasterHA::Operation::Rejoin::Crash;
use MasterHA::Operation::Rejoin::ErrantTransactions;
use MasterHA::Operation::Rejoin::OwnBinlog;
use MasterHA::Operation::Rejoin::PositionProof;
use MasterHA::Operation::Rejoin::RecoveryPlan;

# Proves that the server holds nothing that the cluster lacks, and that it can be brought level; or dies.

has scene => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rejoin::ServerState',
    required => 1,
    handles  => [qw(master refuse)]
);
has crash      => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Crash' );
has extras     => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::ErrantTransactions' );
has own_binlog => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::OwnBinlog' );
has standing   => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::PositionProof' );

sub route ($self) {
    $self->refuse( 'it has the server_id of ' . $self->master->label . '. Give it one of its own' )
        if $self->scene->snapshot->server_id == $self->master->server_id;
    my $route = $self->scene->uses_gtid ? $self->_by_gtid() : $self->_by_position();
    return $route                                            if $route->is_attached;
    $self->crash->judge_replica( $self->scene->abandonment ) if $self->scene->abandonment && !$self->scene->deposition;
    $route->link->require_login;
    return $route;
}

sub _by_position ($self) {
    my ( $scene, $standing ) = ( $self->scene, $self->standing );
    $standing->is_former_master
        ? $self->own_binlog->require_final
        : $self->own_binlog->require_no_writes( $standing->missed_move );
    my $route = $standing->route;
    return $route
        if !$route->start || binlog_reach( $route->start, $scene->binlog( $self->master )->file_ends ) eq 'held';
    return $self->refuse(
        sprintf(
            'it needs the binlog of %s from %s, which is no longer there. %s',
            $self->master->label,
            position_text( $route->start ),
            $self->extras->how_to_rebuild
        ),
        code => 'too_far_behind'
    );
}

sub _by_gtid ($self) {
    my ( $scene, $channel ) = ( $self->scene, $self->scene->channel );
    $self->refuse('the cluster uses GTIDs, and its gtid_mode is not ON')
        if $scene->flavor eq 'mysql' && ( $scene->snapshot->variable('gtid_mode') // q{} ) ne 'ON';
    my $proof = MasterHA::Operation::Rejoin::Channel->new( scene => $scene )->gtid_proof;
    $self->_require_subset($proof);
    $self->own_binlog->require_no_reused_gtids( $scene->abandonment )
        if $scene->flavor eq 'mariadb' && $scene->abandonment;

    my $is_attached =
        $scene->points_at_master && $channel->gtid_use && $channel->is_receiving && $channel->applier_runs;
    $self->own_binlog->require_true_gtids if $scene->deposition && !$is_attached;
    $self->extras->diverged( 'it no longer has '
            . $proof->lost
            . ', which it once wrote, and a server never takes its own transactions from another' )
        if length $proof->lost;

    my $needed = $proof->prerequisite( $scene->cluster->server( $self->master->config )->purged_gtids );
    return MasterHA::Operation::Rejoin::RecoveryPlan->new( scene => $scene, is_attached => $is_attached ? 1 : 0 )
        if $is_attached || $proof->position->contains($needed);
    return $self->_feed_until( $proof->position, $needed );
}

sub _require_subset ( $self, $proof ) {
    my ( $scene, $executed, $received ) = ( $self->scene, $proof->extra, $proof->extra_received );
    return if !length "$executed$received";
    my $what = join ' and ', length $executed ? "it has executed $executed" : (),
        length $received ? "its relay log holds $received" : ();
    my ( $source, %which ) = ( $scene->binlogs_of( $scene->config ), without => $proof->shared );

    # Without log_slave_updates, what it has replicated is in its relay logs at best.
    if ( !length $executed ) {
        ( $source, $which{from} ) = ( $self->standing->relay_logs, $scene->channel->executed );
    }
    elsif ( $scene->channel && !$scene->snapshot->logs_replicated_events ) {
        my $count;
        attempt { $count = $self->extras->count( $source, %which ) };
        $source = $self->standing->relay_logs if !$count;
    }
    return $self->extras->report( "$what, which the cluster lacks", $source, %which );
}

# The master's binlog cannot supply all. It is fed from former masters' streams until the rest is there.
sub _feed_until ( $self, $held, $needed ) {
    my ( $scene, $missing, $route, @legs ) = ( $self->scene, $needed->minus($held) );
    my $error = attempt {
        $route = $self->standing->route;
        for my $leg ( @{ $route->legs } ) {
            last if $missing->is_empty;
            push @legs, $leg;
            $missing = unproved_gtids( $scene->flavor, $needed, $held, map { $_->pieces } @legs );
        }
    };
    die $error if $error && error_kind($error) !~ /\A(?:hole|unplaced)\z/;
    return MasterHA::Operation::Rejoin::RecoveryPlan->new(
        scene        => $scene,
        legs         => \@legs,
        is_under_way => $route->is_under_way
    ) if $missing->is_empty;
    return $self->refuse(
        sprintf(
            'it lacks %s, which neither the binlog of %s nor a saved tail holds%s. %s',
            $missing->text,                                 $self->master->label,
            $error ? ' (' . error_text($error) . ')' : q{}, $self->extras->how_to_rebuild
        ),
        code => 'too_far_behind'
    );
}

sub _build_extras ($self) {
    return MasterHA::Operation::Rejoin::ErrantTransactions->new( scene => $self->scene );
}

sub _build_crash ($self) {
    return MasterHA::Operation::Rejoin::Crash->new( map { $_ => $self->$_ } qw(scene extras) );
}

sub _build_own_binlog ($self) {
    return MasterHA::Operation::Rejoin::OwnBinlog->new( map { $_ => $self->$_ } qw(scene extras crash) );
}

sub _build_standing ($self) {
    return MasterHA::Operation::Rejoin::PositionProof->new( map { $_ => $self->$_ } qw(scene extras) );
}

1;
