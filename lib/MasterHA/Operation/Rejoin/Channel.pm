package MasterHA::Operation::Rejoin::Channel;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Part';

use MasterHA::Cluster::Repoint;
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Decision::GtidProof;
use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Recovery::Feed;
use MasterHA::Recovery::Spool;
use MasterHA::Server::ChannelOptions qw(options_for_sibling);
use Types::Standard                  qw(HashRef Maybe);

# The server's channel: making one where there is none, and attaching it to the master.

use constant { ACCESS_DENIED => 1045, WATCH_SECONDS => 2 };

# The settings that its channel is to have: its own, or else those of another replica.
has settings => ( is => 'lazy', isa => HashRef );

# { channel (settings), user, source (config) } of a replica to learn from.
has _model  => ( is => 'lazy', isa => Maybe [HashRef] );
has _attach => ( is => 'lazy', isa => 'MasterHA::Cluster::Repoint' );

sub replication ($self) {
    return $self->target->server->replication( $self->settings->{name} );
}

sub gtid_proof ( $self, $target = $self->target ) {
    my $is_following = $target->points_at_master && $target->channel->applier_runs;
    return MasterHA::Decision::GtidProof->new(
        server    => $target->snapshot,
        master    => $target->master,
        channel   => $target->channel,
        moves     => [ $self->lineage->moves ],
        missed_id => $target->abandonment
            && !( $is_following && $target->channel->is_receiving ) ? $target->abandonment->{id} : undef,
        was_master => $target->deposition && !$is_following && !$self->journal->get('has_gtid_position') ? 1 : 0,
    );
}

sub require_login ($self) {
    my ( $target, $attach ) = ( $self->target, $self->_attach );
    my $other = !$target->channel && $target->snapshot->channel_named( $self->settings->{name} );
    $self->refuse(
        sprintf
            q{its channel '%s' follows %s, which is not in the config. Remove that channel, or name another with repl_channel},
        $other->name, $other->source_text
    ) if $other && length $other->source_host;
    my %login = $attach->login;
    return if %login ? length $login{user} : $target->channel && length $target->channel->user;
    return $self->refuse(
        sprintf 'it has no replication login of its own. Set %s in %s',
        %login ? 'repl_user' : defined $attach->user ? 'repl_password' : 'repl_user and repl_password',
        $target->cluster->config->path
    );
}

sub address ($self) {
    my ( $model, $master ) = ( $self->_model, $self->master->config );
    return $self->_attach->address( $model ? $model->{channel}{host} : $master->hostname );
}

# All but the password and the position, for a server that is about to lose its channel with its data.
sub plan ($self) {
    my ( $target, $settings ) = ( $self->target, $self->settings );
    my $gtid = $settings->{gtid} || ( $target->uses_gtid ? 1 : 0 );
    return {
        name    => $settings->{name},
        user    => $self->_attach->user,
        gtid    => $gtid,
        is_new  => $target->channel && !$target->deposition ? 0 : 1,
        options => { $self->_kept_options($gtid), %{ $self->address }, delay => $settings->{delay} // 0 },
    };
}

# Leaves it stopped at a position of a former master, from where it is fed.
sub point_at ( $self, $source, $position ) {
    $self->_set_gtid_position;
    return $self->_change( host => $source->ip, port => $source->port, position => $position, gtid => 0 );
}

sub attach ( $self, $plan ) {
    if   ( $plan->is_attached ) { $self->_fix() }
    else                        { $self->_repoint($plan) }
    $self->target->server->set_globals( %{ $self->journal->get('globals') } ) if $self->journal->get('leg');
    $self->journal->note( was_pointed => 1 );
    $self->_clear_feeders;
    $self->_warn_if_older;
    $self->_attach->start( $self->replication );
    return $self->settings->{delay} ? () : $self->_watch_start;
}

sub _warn_if_older ($self) {
    my ( $own, $masters ) = map { $_->dialect } $self->target->snapshot, $self->master;
    return if $own->series >= $masters->series;
    return $self->target->log->warning(
        sprintf '%s: it runs %s, and replicating from the %s of %s may fail at any time. Upgrade it next.',
        $self->target->label, $own->series_name, $masters->series_name, $self->master->label );
}

# A server that does not fit stops at one of its first transactions. One that is merely far behind is not waited for.
sub _watch_start ($self) {
    my ( $goal, $channel ) = ( $self->master->binlog_position );
    my $is_settled = sub () {
        $self->target->guard->check;
        $channel = $self->replication->channel;
        return
               !$channel->applier_runs
            || !$channel->receiver_runs
            || $channel->executed && !is_before( $channel->executed, $goal );
    };
    wait_until( WATCH_SECONDS, $is_settled );
    return if $channel->applier_runs && $channel->receiver_runs;
    fail(
        $self->target->label
            . ': replication from '
            . $self->master->label
            . ' has stopped again: '
            . ( $channel->applier_error // $channel->receiver_error // 'someone stopped it' ),
        kind => 'applier'
    );
}

sub _repoint ( $self, $plan ) {
    my $target = $self->target->refreshed;
    $self->_stop_applier( $target->survivor ) if $target->channel && $target->channel->applier_runs;
    $self->_set_gtid_position;
    my $gtid = $self->settings->{gtid} || $target->uses_gtid;
    return $self->_change( %{ $self->address }, $gtid ? ( gtid => $gtid ) : ( position => $plan->start, gtid => 0 ) );
}

# It can fetch its backlog again, so that is applied first only where stopping could hurt.
sub _stop_applier ( $self, $survivor ) {
    return $survivor->settings->{delay}
        && $survivor->has_backlog ? $survivor->replication->stop_applier : $survivor->settle;
}

# An earlier run may have given it a password that has been corrected since.
sub _fix ($self) {
    my ( $channel, %login ) = ( $self->replication->channel, $self->_attach->login );
    return $self->replication->start_applier if $channel->is_receiving && !$channel->applier_runs;
    return                                   if !%login || $channel->receiver_errno != ACCESS_DENIED;
    $self->replication->stop;
    $self->target->guard->verify( $self->target->server );
    return $self->replication->change(%login);
}

sub _set_gtid_position ($self) {
    return if $self->target->flavor ne 'mariadb' || !$self->target->uses_gtid;
    my $target   = $self->target->refreshed;
    my $position = $self->gtid_proof($target)->position;
    $self->replication->set_gtid_slave_pos($position)
        if $position->text ne ( $target->snapshot->variable('gtid_slave_pos') // q{} );
    return $self->journal->note( has_gtid_position => 1 );
}

sub _change ( $self, %changes ) {
    $self->target->guard->verify( $self->target->server );
    return $self->replication->change( $self->_kept_options( $changes{gtid} ), $self->_attach->login, %changes );
}

sub _kept_options ( $self, $by_gtid ) {
    my $settings = $self->settings;
    return options_for_sibling( $settings, $self->target->snapshot->dialect, by_gtid => $by_gtid, with_filters => 1 ),
        length $settings->{bind} ? %$settings{bind} : ();
}

# Only now that the channel has left their ports.
sub _clear_feeders ($self) {
    my @tags = (
        @{ $self->journal->get('tags') // [] },
        $self->target->is_at_feeder && $self->target->abandonment ? $self->target->abandonment->{id} : ()
    ) or return;
    my $target = $self->target->refreshed;
    for my $tag (@tags) {
        my $spool = MasterHA::Recovery::Spool->new( name => $tag, map { $_ => $target->$_ } qw(state log) );
        MasterHA::Recovery::Feed->new(
            survivor => $target->survivor($tag),
            spool    => $spool,
            app      => $target->cluster->config->app
        )->clear;
    }
    return;
}

sub _build_settings ($self) {
    my $target = $self->target;
    my %gtid   = $target->uses_gtid ? ( gtid => 1 ) : ();
    if ( $target->channel ) {
        my $own = $target->origin->{channel};
        return $own->{gtid} && ( !$target->deposition || $target->uses_gtid ) ? $own : { %$own, gtid => 0, %gtid };
    }
    my $model = $self->_model ? $self->_model->{channel} : {};
    my %how   = ( by_gtid => 1, with_filters => $target->cluster->config->first->check_repl_filter );
    return {
        options_for_sibling( $model, $target->snapshot->dialect, %how ),
        name => $target->config->repl_channel // $model->{name} // q{},
        gtid => 0,
        %gtid
    };
}

# A replica of the master shows how to reach it. Failing that, the master was once a replica itself.
sub _build__model ($self) {
    my ( $target, $latest ) = ( $self->target, $self->lineage->last_move );
    if ( my $sibling = $target->sibling ) {
        return {
            channel => $sibling->channel->settings,
            user    => $sibling->channel->user,
            source  => $self->master->config
        };
    }
    my $origin = $latest && $latest->{replicas}{ $self->master->id } or return undef;
    return { %$origin{qw(channel user)}, source => $target->old_master_of($latest) };
}

sub _build__attach ($self) {
    my ( $target, $model ) = ( $self->target, $self->_model );
    return MasterHA::Cluster::Repoint->new(
        cluster     => $target->cluster,
        source      => $self->master->config,
        old_source  => $model ? $model->{source} : $self->master->config,
        source_user => $model && $model->{user} || $target->channel && $target->channel->user || undef,
    );
}

1;
