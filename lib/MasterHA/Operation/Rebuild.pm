package MasterHA::Operation::Rebuild;
use MasterHA::Class;

use MasterHA::Error qw(fail);
use MasterHA::Operation::Rebuild::Channel;
use MasterHA::Operation::Rebuild::Copy;
use MasterHA::Operation::Rebuild::Ending;
use MasterHA::Operation::Rebuild::Plan;
use MasterHA::Operation::Rebuild::Restart;
use MasterHA::Operation::Rebuild::Target;
use Types::Standard qw(CodeRef InstanceOf Maybe);

# Replaces a server's data with a copy of another's, and ends with a rejoin. Until it stops mysqld it has only stopped
# the server's replication, and it holds no lock that a failover needs. A rebuild that was killed is simply run again.

use constant STEPS =>
    qw(plan step_aside save_extras copy stop swap start point rejoin catch_up remove_old close_record);

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rebuild::Target',
    required => 1,
    handles  => [qw(label log record guard rejoiner)]
);

# The donor that the operator wants.
has donor => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Config::Server'] ] );

# Gets the plan's text, and returns whether to go on. Undef asks nobody.
has confirm => ( is => 'ro', isa => Maybe [CodeRef] );

has _plan    => ( is => 'lazy', isa => 'MasterHA::Operation::Rebuild::Plan' );
has _restart => ( is => 'lazy', isa => 'MasterHA::Operation::Rebuild::Restart', from => ['target'] );
has _ending  => ( is => 'lazy', isa => 'MasterHA::Operation::Rebuild::Ending',  from => ['target'] );

# Returns 0.
sub run ($self) {
    $self->record->lock;
    my ( $first, @steps ) = ( $self->_restart->first_step, STEPS );
    shift @steps while $steps[0] ne $first;
    if ( $first ne 'plan' ) {
        $self->_require_consent( $self->_resumption($first) ) if $first =~ /\A(?:stop|swap)\z/;
        $self->log->info( 'Going on with the rebuild that is recorded in ' . $self->record->path . '.' );
    }
    for my $step (@steps) {
        next if eval { $self->_step($step); 1 };
        die $step eq 'plan' ? $@ : $self->_ending->after_failure( $@, $step );
    }
    return 0;
}

# Dies as the real run would.
sub dry_run_text ($self) {
    my $first = $self->_restart->first_step;
    return ( $first eq 'plan' ? $self->_plan->check->text : $self->_resumption($first) ) . "\nNothing is changed.\n";
}

# For a plain rejoin of a server whose rebuild was interrupted.
sub give_up ($self) {
    $self->record->lock;
    fail( $self->label . ' is in the middle of a rebuild, and no longer has its old data. Finish that with --rebuild' )
        if $self->record->get('swaps');
    $self->rejoiner->run;
    return $self->_ending->abandon('It was given up, and the server rejoined as it was');
}

sub plan ($self) {
    $self->_plan->check;
    return $self->confirm ? $self->_require_consent( $self->_plan->text ) : $self->log->info( $self->_plan->headline );
}

# The record comes last, since a failover passes over a server that has one.
sub step_aside ($self) {
    my $decision = $self->target->require_safe;
    my @stopped  = $self->target->stop_receiving($decision);
    my $record   = $self->record;
    return $record->note(
        %{ $self->_plan->facts },
        stage => 'copying',
        $record->stage ? () : ( started_at => time, stopped => \@stopped, first_move => $self->target->last_move_id )
    );
}

sub save_extras ($self) { return $self->target->save_extras }
sub copy        ($self) { return MasterHA::Operation::Rebuild::Copy->for_target( $self->target )->run }
sub stop        ($self) { return $self->_restart->stop }
sub swap        ($self) { return $self->_restart->swap }
sub start       ($self) { return $self->_restart->start }
sub point       ($self) { return $self->_channel->point }

sub rejoin ($self) {
    $self->target->wait_for_lock;
    return $self->rejoiner->run( copied_after => $self->record->get('move') );
}

sub catch_up     ($self) { return $self->_channel->catch_up }
sub remove_old   ($self) { return $self->_ending->remove_old }
sub close_record ($self) { return $self->_ending->succeed }

sub _step ( $self, $name ) {
    $self->guard->check;
    $self->log->debug("Step: $name");
    return $self->$name;
}

sub _resumption ( $self, $step ) {
    return sprintf "%s has a copy of %s from an interrupted rebuild, which would go on at the step '%s'.\n",
        $self->label, $self->record->get('donor')->{label}, $step;
}

sub _require_consent ( $self, $text ) {
    return if !$self->confirm || $self->confirm->($text);
    fail( 'The rebuild was not confirmed, so nothing was changed', kind => 'declined' );
}

sub _channel ($self) {
    return MasterHA::Operation::Rebuild::Channel->new( target => $self->target );
}

sub _build__plan ($self) {
    return MasterHA::Operation::Rebuild::Plan->new( target => $self->target, wanted_donor => $self->donor );
}

1;
