package MasterHA::Http::Server;
use v5.26;
use warnings;
use experimental 'signatures';

use MasterHA::Http::App;
use MasterHA::Report::Cluster;
use Mojo::IOLoop;
use Mojo::IOLoop::Stream;
use Mojo::Server::Daemon;
use POSIX ();

# The child of Http::Process. Standard input is the listening socket, and standard output leads to the parent.

use constant { NICENESS => 5, PARENT_SECONDS => 0.2, IDLE_SECONDS => 10, MOST_CLIENTS => 500 };

sub run ( $parent, $listen ) {
    local $0 = "masterha_http $listen";
    setpriority 0, 0, getpriority( 0, 0 ) + NICENESS;    # a failover gets the processor first

    my $app    = MasterHA::Http::App->new( mode => 'production' );
    my $daemon = Mojo::Server::Daemon->new(
        app                => $app,
        listen             => [ 'http://*?fd=' . POSIX::dup(0) ],
        silent             => 1,
        inactivity_timeout => IDLE_SECONDS,
        max_clients        => MOST_CLIENTS,
    );

    # Until the first list has come, clients wait in the backlog rather than hear that their cluster is unknown.
    my $is_serving;
    _on_cluster_list(
        sub (@places) {
            $app->serve( map { MasterHA::Report::Cluster->new(%$_) } @places );
            $daemon->start if !$is_serving++;
        }
    );

    # The parent's forked children may keep the channel open after it has been killed.
    Mojo::IOLoop->recurring( PARENT_SECONDS, sub ($) { POSIX::_exit(0) if getppid != $parent } );
    Mojo::IOLoop->start;
    return;
}

sub _on_cluster_list ($take) {
    open my $channel, '+<&', 1 or die "Cannot read from the parent: $!\n";
    $channel->blocking(0);    # standard error too: a complaint that nobody reads is dropped
    my ( $stream, $unread ) = ( Mojo::IOLoop::Stream->new($channel), q{} );
    $stream->on( close => sub ($) { POSIX::_exit(0) } );
    $stream->on(
        read => sub ( $, $bytes ) {
            $unread .= $bytes;
            while ( $unread =~ s/\A(.*)\n// ) {
                my @words = map { pack 'H*', $_ } split / /, $1, -1;
                $take->( map { +{ app => $words[ 2 * $_ ], workdir => $words[ 2 * $_ + 1 ] } } 0 .. @words / 2 - 1 );
            }
        }
    );
    Mojo::IOLoop->stream($stream);
    $stream->timeout(0);
    return;
}

1;
