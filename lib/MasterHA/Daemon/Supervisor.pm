package MasterHA::Daemon::Supervisor;
use MasterHA::Class;

use MasterHA::Daemon::Supervisor::Child;
use MasterHA::Daemon::Supervisor::Socket;
use MasterHA::Error qw(attempt error_text);
use MasterHA::Http::Process;
use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(ArrayRef CodeRef HashRef Maybe Str);

# Keeps one manager running for each config. It reads no config and talks to no server, so nothing can hold it up.

use constant {
    TURN_SECONDS => 1,

    # Hundreds of SSH logins at once would time out. A manager that is slow to start gives up its place.
    STARTING_AT_ONCE => 4,
    STARTING_SECONDS => 2,
};

has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# The first returns the configs' paths. The second runs in a forked child, with a path and a Supervisor::Line.
has [qw(find_configs manage)] => ( is => 'ro', isa => CodeRef, required => 1 );

# Where to serve HTTP; otherwise where the first manager to speak of it says.
has http_listen => ( is => 'rw', isa => Maybe [Str] );

# Signals that have come in; the handlers add to it.
has signals => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

has _posts => ( is => 'ro', isa     => HashRef, default => sub { {} } );
has _line  => ( is => 'ro', default => sub { MasterHA::Daemon::Supervisor::Socket->new } );
has [qw(_http _http_problem _is_stopping)] => ( is => 'rw' );

# Until a stop signal has come, and every manager has ended.
sub run ($self) {
    $self->_staff( $self->find_configs->() );
    $self->_http( $self->_new_http->start ) if defined $self->http_listen;
    local $SIG{CHLD} = sub (@) { };    # ends the wait
    while (1) {
        $self->_obey($_) for splice @{ $self->signals };
        my @ended = grep { $_->has_just_ended } $self->_all;
        $self->_hear($_) for $self->_line->receive;    # last words come before the end
        $_->note_end for @ended;
        last if $self->_is_stopping && !grep { $_->pid } $self->_all;
        $self->_forget_dismissed;
        $self->_start_due if !$self->_is_stopping;
        $self->_keep_http;
        $self->_line->wait(TURN_SECONDS) if !@{ $self->signals };
    }
    $self->_http->stop if $self->_http;
    return;
}

sub _all ($self) {
    my $posts = $self->_posts;
    return @$posts{ sort keys %$posts };
}

sub _staff ( $self, @paths ) {
    my ( $posts, %is_wanted ) = ( $self->_posts, map { $_ => 1 } @paths );
    for my $post ( grep { !$is_wanted{ $_->path } && !$_->is_dismissed } $self->_all ) {
        $self->log->info( $post->app . ': its config is gone, so stopping its manager.' );
        $post->dismiss('TERM');
    }
    for my $path (@paths) {
        ( $posts->{$path} //= MasterHA::Daemon::Supervisor::Child->new( path => $path, log => $self->log ) )->renew;
    }
    return $self->log->info( 'Supervising ' . @paths . ' cluster(s).' );
}

sub _obey ( $self, $signal ) {
    if ( $signal ne 'USR1' ) {
        $self->log->info("Got signal $signal, so stopping every manager.");
        $_->dismiss($signal) for $self->_all;
        return $self->_is_stopping(1);
    }
    return if $self->_is_stopping;
    $self->log->reopen;
    $_->signal('USR1') for $self->_all;
    my $error = attempt { $self->_staff( $self->find_configs->() ) };
    return $error && $self->log->error( error_text($error) . ' The managers stay as they are.' );
}

sub _start_due ($self) {
    my $places = STARTING_AT_ONCE - grep { $_->is_starting && now() - $_->started_at < STARTING_SECONDS } $self->_all;
    for my $post ( grep { $_->is_due } $self->_all ) {
        next if !$post->started_at && $places-- <= 0;
        $post->start( sub () { $self->manage->( $post->path, $self->_line->for_child ) } );
    }
    return;
}

sub _hear ( $self, $message ) {
    my ($post) = grep { ( $_->pid // 0 ) == $message->{pid} } $self->_all or return;
    $post->hear($message);
    return if !defined $message->{workdir};

    my $wanted = $message->{http_listen};
    $self->http_listen($wanted) if !defined $self->http_listen;
    $self->log->warning(
        $post->app . " has http_listen=$wanted, but all clusters are served on " . $self->http_listen . '.' )
        if defined $wanted && $wanted ne $self->http_listen;
    return $self->_http && $self->_http->serve( $self->_clusters );
}

sub _forget_dismissed ($self) {
    my @paths = map { $_->path } grep { $_->is_dismissed && !$_->pid } $self->_all or return;
    delete @{ $self->_posts }{@paths};
    return $self->_http && $self->_http->serve( $self->_clusters );
}

# By now managers are running, and a port that is taken is no reason to stop them.
sub _keep_http ($self) {
    return $self->_http->keep_alive if $self->_http;
    return if !defined $self->http_listen || $self->_http_problem && now() - $self->_http_problem->{at} < 10;
    my $error = attempt { $self->_http( $self->_new_http->start ) } or return;
    $self->log->error( error_text($error) . '.' ) if !$self->_http_problem;
    return $self->_http_problem( { at => now() } );
}

sub _new_http ($self) {
    return MasterHA::Http::Process->new(
        listen   => $self->http_listen,
        clusters => $self->_clusters,
        log      => $self->log
    );
}

sub _clusters ($self) {
    return [ map { +{ app => $_->app, workdir => $_->workdir } } grep { defined $_->workdir } $self->_all ];
}

1;
