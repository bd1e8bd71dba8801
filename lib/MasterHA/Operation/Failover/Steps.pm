package MasterHA::Operation::Failover::Steps;
use MasterHA::Class;

use MasterHA::Cluster::Locks;
use MasterHA::Cluster::XaGtids qw(store_xa_gtids);
use MasterHA::Error            qw(fail);
use MasterHA::Fence::Finisher;
use MasterHA::Node::Clock qw(now seconds_left wait_until);
use MasterHA::Operation::Failover::Candidate;
use MasterHA::Operation::Failover::Cleanup;
use MasterHA::Operation::Failover::Ending;
use MasterHA::Operation::Failover::Inheritance;
use MasterHA::Operation::Failover::NewRecord;
use MasterHA::Operation::Failover::OldMaster;
use MasterHA::Operation::Failover::Prepare;
use MasterHA::Operation::Failover::Promotion;
use MasterHA::Operation::Failover::Publish;
use MasterHA::Operation::Failover::Recheck;
use MasterHA::Operation::Failover::RescueTail;
use MasterHA::Operation::Failover::WritableReplicas;
use MasterHA::Report::Timeline;
use MasterHA::State::MasterRecord qw(load_record);
use Types::Standard               qw(Bool CodeRef HasMethods HashRef Maybe);

# The steps of a failover, and the parts that they share. Operation::Failover gives their order.

# Replicas that are done within this time are waited for even by a daemon.
use constant FOLLOWER_SECONDS => 1;

# A recheck that had to wait longer than this for the knock beside it is repeated.
use constant FRESH_SECONDS => 0.005;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has dead    => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );
has markers => ( is => 'ro', isa => 'MasterHA::State::Markers', required => 1 );

# The command's flags; requested is the id of the server that the operator named.
has options => ( is => 'ro', isa => HashRef, default => sub { {} } );
has prompt => ( is => 'ro', isa => Maybe [ HasMethods ['confirm'] ] );

# By a person, who needs no prompt.
has is_confirmed => ( is => 'ro', isa => Bool, default => 0 );

# From the monitor: { kind, reason, at, since, window_ends, is_host_silent, ssh_reachable, record, lease,
# lease_renewed_at, lease_rests_since }.
has evidence => ( is => 'ro', isa => Maybe [HashRef] );

# Called with the new master's config as soon as it takes writes.
has on_writable => ( is => 'ro', isa => Maybe [CodeRef] );

# For a daemon, which waits neither for slow replicas nor for report_script. The second is as Publish takes it.
has may_leave_followers => ( is => 'ro', isa => Bool, default => 0 );
has on_report => ( is => 'ro', isa => Maybe [CodeRef] );

# Says whether the caller will go on to monitor whoever is master in the end.
has will_watch => (
    is      => 'ro',
    isa     => CodeRef,
    default => sub {
        sub () { 0 }
    }
);

has guard    => ( is => 'ro', isa => 'MasterHA::Cluster::Locks',   default => sub { MasterHA::Cluster::Locks->new } );
has timeline => ( is => 'ro', isa => 'MasterHA::Report::Timeline', default => sub { MasterHA::Report::Timeline->new } );
has old_master => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::OldMaster' );
has preparation => (
    is   => 'lazy',
    isa  => 'MasterHA::Operation::Failover::Prepare',
    from => [qw(cluster guard old_master markers options evidence)]
);
has candidate => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::Candidate' );
has rescue =>
    ( is => 'lazy', isa => 'MasterHA::Operation::Failover::RescueTail', from => [qw(survivors old_master options)] );
has ending       => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::Ending' );
has survivors    => ( is => 'rwp',  isa => 'MasterHA::Operation::Failover::Survivors',   handles => ['journal'] );
has _new_record  => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::NewRecord',   from    => [qw(promotion)] );
has _inheritance => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::Inheritance', from    => [qw(promotion)] );
has promotion    => ( is => 'rwp',  isa => 'MasterHA::Operation::Failover::Promotion' );

# $journal is that of an earlier run, or undef.
sub prepare ( $self, $journal ) {
    $journal ? $self->_resume($journal) : $self->_begin;
    $self->old_master->recheck( MasterHA::Operation::Failover::Recheck->new( survivors => $self->survivors ) );
    return;
}

sub _begin ($self) {
    $self->_set_survivors( $self->preparation->begin );
    $self->candidate->elect;
    return if !$self->prompt;

    fail( 'Stopped at your request', kind => 'declined' )
        if !$self->prompt->confirm( 'Master ' . $self->dead->label . ' is dead. Proceed?' );
    $self->candidate->elect_and_confirm;
    $self->_set_survivors( $self->preparation->begin );    # the operator may have taken a while
    $self->candidate->survivors( $self->survivors );
    return;
}

sub _resume ( $self, $journal ) {
    $self->log->warning(
        'Resuming the failover that is recorded in ' . $journal->path . '. Hooks that it ran may run again.' );
    $self->cluster->hooks->end_orphan;
    %{ $self->old_master->record } = %{ $journal->get('record') };
    $self->_set_survivors( $self->preparation->resume($journal) );
    return;
}

sub open_journal ($self) {
    my $journal = $self->journal;
    $self->log->info(
        'GTID failover mode = ' . ( $self->survivors->uses_gtid || $self->survivors->topology->failover_mode ) );
    if ( $journal->is_resumed ) {
        my $away = $self->survivors->survivor( ( $journal->get('catching_up') // {} )->{id} // q{} );
        $self->candidate->fetch_for($away)->go_home if $away;
        if ( my @moved = $self->old_master->recheck->moved_replicas ) {
            fail( 'The old master has been back since this failover began: ' . join( '; ', @moved ),
                $self->old_master->answers(1) ? ( kind => 'master_alive' ) : () );
        }

        # It may answer from behind our fence; but if only others hear from it, we cannot tell.
        return $self->_require_no_writer(1) if $self->old_master->answers(1);
        return $self->preparation->require_silence( $self->survivors->topology );
    }
    $journal->note( reason => $self->evidence ? $self->evidence->{reason} : 'an operator declared it dead' );
    return $self->markers->clear( $self->markers->are_ignored ? qw(complete error) : 'complete' );
}

sub stop_receiving ($self) {
    $self->survivors->stop_receiving( $self->options->{requested} );
    $self->candidate->look_ahead;
    return MasterHA::Operation::Failover::WritableReplicas->new( survivors => $self->survivors )->make_read_only;
}

sub withdraw_address ($self) {
    return $self->ending->note(
        address_was_withdrawn => $self->old_master->withdraw_address( $self->ending->hook_facts ) );
}

# Acting sooner than the window was allowed only because a fence was to be had.
sub fence ($self) {
    my ( $old_master, $window_ends ) = ( $self->old_master, ( $self->evidence // {} )->{window_ends} );
    $self->ending->note( has_reached_fencing => 1 );
    $old_master->fence( sub () { $self->candidate->look_for_locks } );
    $old_master->dismiss_lease;
    return if $old_master->is_fenced || !seconds_left( $window_ends // 0 );
    $self->log->warning('The fence is not confirmed, so we wait out the usual window.');
    wait_until( seconds_left($window_ends), sub () { $self->guard->check; $old_master->answers(0.05) } );
    return $self->_require_no_writer(1);
}

sub rescue_tail ($self) {
    my $old_master = $self->old_master;
    $self->rescue->run( $self->ending->hook_facts, $self->candidate->likely_start );
    return if $old_master->is_fenced || ( ( $self->evidence // {} )->{kind} // q{} ) ne 'stall';
    fail( $old_master->label . ' is stalled but could not be fenced: ' . $old_master->fence_text,
        kind => 'master_alive' );
}

sub level_new_master ($self) {
    $self->_promote( $self->candidate->catch_up_winner );
    return $self->survivors->tail->spool->forget_ahead;
}

sub commit ($self) {
    my $old_master = $self->old_master;

    $old_master->wait_out_lease(
        $self->guard,
        renewed_at   => ( $self->evidence // {} )->{lease_renewed_at} // now(),
        stopped      => [ keys %{ $self->journal->get('replicas') } ],
        accepts_loss => !!$self->options->{accept_loss},
    );

    # A host that is up refuses at once, so there we can afford to wait for a slow greeting.
    my $is_patient = $old_master->is_reachable && !$old_master->stays_down;
    my ( $promotion, $start, $checked_at ) = ( $self->promotion );
    my $recheck = sub () { ( $start, $checked_at ) = ( $promotion->recheck_for_start, now() ) };
    $self->_require_no_writer( $is_patient ? 1 : 0.05, $recheck );
    if ( ( $self->evidence // {} )->{is_host_silent} && $old_master->reach_again ) {
        $self->$_ for qw(fence rescue_tail level_new_master);
        return $self->commit;
    }
    $recheck->() if now() - $checked_at > FRESH_SECONDS;
    $promotion->commit(
        start_position        => $start,
        loss                  => $self->rescue->loss( $self->promotion->survivor ),
        latest                => $self->rescue->latest,
        fence                 => $old_master->fence_facts,
        ssh_reachable         => $old_master->is_reachable ? 1 : 0,
        address_was_withdrawn => $self->ending->facts->{address_was_withdrawn},
    );
    return $self->promotion->announce;
}

# In place of the steps to the commit point, for a rerun that finds it passed.
sub return_to_commit ($self) {
    my $commit = $self->journal->get('commit');
    $self->_promote( $self->survivors->survivor( $commit->{new_master}{id} ) );
    $self->rescue->name_sources;
    $self->ending->note( has_reached_fencing => 1, %$commit{address_was_withdrawn} );
    $self->promotion->announce;
    return $self->promotion->rule_out_old_master(1);
}

sub detach ($self) {
    my $prepared = $self->promotion->detach;
    return $self->ending->remark( $self->_inheritance->list_prepared($prepared) );
}

sub carry_semi_sync ($self) {
    return $self->promotion->semi_sync->before_writes;
}

# The hook may open the new master.
sub activate_address ($self) {
    $self->_new_record->ask_host if defined $self->promotion->config->master_ip_failover_script;
    return $self->ending->note(
        address_was_activated => $self->promotion->activate_address( $self->ending->hook_facts ) );
}

sub open_for_writes ($self) {
    $self->promotion->open_for_writes;
    $self->_new_record->ask_host;
    $self->on_writable->( $self->promotion->config ) if $self->on_writable;
    $self->ending->remark( $self->promotion->old_master_note // () );
    store_xa_gtids( $self->promotion->cluster, $self->promotion->survivor->snapshot );
    return $self->ending->note( is_promoted => 1 );
}

sub record_new_master ($self) {
    return $self->_new_record->save;
}

# What is left to do on the new master is done while they run.
sub start_followers ($self) {
    my $promotion = $self->promotion;
    $promotion->followers->start;
    $self->ending->remark( $self->_inheritance->start_events );
    $promotion->settle_fence( $self->will_watch->() );
    $self->_new_record->complete;
    $self->ending->note( address_problem => $promotion->address_problem );
    return $self->may_leave_followers && wait_until( FOLLOWER_SECONDS, sub () { !$promotion->followers->are_running } );
}

sub repoint_replicas ($self) {
    my $promotion = $self->promotion;
    $promotion->followers->finish;
    $self->ending->remark( $promotion->look_for_life );
    $promotion->semi_sync->after_followers;
    $self->ending->note( opened_as => $promotion->opened_as( runs_events => $self->_inheritance->runs_events ) );
    return $self->ending->remark( $promotion->semi_sync->note // () );
}

sub tidy_up ($self) {
    my $promotion = $self->promotion;
    my $cleanup   = MasterHA::Operation::Failover::Cleanup->new( survivors => $self->survivors );
    $self->ending->note( reset => $promotion->reset_channel );
    $self->ending->note( pins  => $cleanup->after_success( $promotion->survivor ) );
    return $self->rescue->keep_master_tail;
}

# A daemon does this itself.
sub leave_old_master ($self) {
    my $commit = $self->survivors && $self->journal->get('commit');
    return if !$commit || !$commit->{fence}{by_lease} || $self->will_watch->();
    return MasterHA::Fence::Finisher->new( cluster => $self->cluster, config => $self->dead )->start;
}

sub _promote ( $self, $survivor ) {
    my %parts = $self->_parts(qw(survivors old_master options));
    return $self->_set_promotion( MasterHA::Operation::Failover::Promotion->new( survivor => $survivor, %parts ) );
}

sub _require_no_writer ( $self, @knock ) {
    return if !$self->old_master->may_take_writes(@knock);
    fail( $self->dead->label . ' is back and writable, so it stays the master', kind => 'master_alive' );
}

sub _parts ( $self, @names ) {
    return map { $_ => $self->$_ } @names;
}

sub publisher_of ( $self, $journal ) {
    return MasterHA::Operation::Failover::Publish->new(
        journal => $journal,
        $self->_parts(qw(cluster markers options on_report))
    );
}

sub _build_old_master ($self) {
    my $evidence = $self->evidence     // {};
    my $record   = $evidence->{record} // load_record( $self->cluster->state, $self->dead->id );
    my $ids      = $self->cluster->server_ids;
    %$ids = ( %{ $record->{server_ids} // {} }, %$ids );

    # At a second try the monitor has not seen the master, and so has no record; but the lease is still its own.
    $record->{lease} = $evidence->{lease} if $evidence->{lease};
    return MasterHA::Operation::Failover::OldMaster->new(
        cluster       => $self->cluster,
        config        => $self->dead,
        record        => $record,
        ssh_reachable => $evidence->{ssh_reachable} // $self->options->{ssh_reachable} // 2,
    );
}

sub _build_candidate ($self) {
    return MasterHA::Operation::Failover::Candidate->new(
        requested => $self->options->{requested},
        $self->_parts(qw(survivors old_master prompt))
    );
}

sub _build_ending ($self) {
    return MasterHA::Operation::Failover::Ending->new(
        publisher  => $self->publisher_of( $self->journal ),
        will_watch => $self->will_watch,
        facts      => { notes => [], is_interactive => $self->prompt || $self->is_confirmed ? 1 : 0 },
        $self->_parts(qw(survivors old_master options timeline rescue)),
    );
}

1;
