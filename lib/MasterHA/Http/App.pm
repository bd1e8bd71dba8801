package MasterHA::Http::App;
use v5.26;
use Mojo::Base 'Mojolicious';
use experimental 'signatures';

use MasterHA::Error         qw(error_text);
use MasterHA::Http::Metrics qw(metrics_of metrics_text);
use MasterHA::Http::Page    qw(page_part whole_page);
use MasterHA::Http::Role    qw(check_role server_asked_for);
use MasterHA::Http::Turns;
use Mojo::JSON qw(encode_json);
use Mojo::Util qw(encode);

# The routes. All of them only read.

use constant LONGEST_REQUEST => 32_768;

my %HEADERS = (
    'Cache-Control'           => 'no-store',
    'X-Content-Type-Options'  => 'nosniff',
    'Content-Security-Policy' => q{default-src 'none'; style-src 'unsafe-inline'; img-src data:},
);

has clusters => sub ($) { {} };
has turns    => sub ($) { MasterHA::Http::Turns->new };

sub serve ( $self, @clusters ) {
    return $self->clusters( { map { $_->name => $_ } @clusters } );
}

sub startup ($self) {
    $self->max_request_size(LONGEST_REQUEST);
    $self->log->handle( \*STDERR )->level('error')->format( sub ( $, $, @lines ) { join "\n", @lines, q{} } );
    $self->static->paths( [] )->classes( [] )->extra( {} );
    $self->renderer->paths( [] )->classes( ['MasterHA::Http::Page'] );
    $self->hook( around_dispatch => \&_guard );

    my $routes = $self->routes;
    $routes->get( '/'                    => sub ($c) { _page( $c, _all($c) ) } );
    $routes->get( '/clusters/#cluster'   => sub ($c) { _page( $c, _named($c) // return ) } );
    $routes->get( '/status'              => \&_status_of_all );
    $routes->get( '/status/#cluster'     => \&_status_of_one );
    $routes->get( '/metrics'             => \&_metrics );
    $routes->get( "/$_/#cluster/#server" => { role => $_, server => undef } => \&_role ) for qw(master replica);
    $routes->get( '/*rest'               => sub ($c) { _say( $c, 404, 'Not found. Try /, /status or /metrics' ) } );
    return;
}

sub _guard ( $dispatch, $c ) {
    $c->res->headers->header( $_ => $HEADERS{$_} ) for keys %HEADERS;
    return _say( $c, 400, 'Bad request: ' . $c->req->error->{message} ) if $c->req->error;
    if ( $c->req->method !~ /\A(?:GET|HEAD)\z/ ) {
        $c->res->headers->allow('GET, HEAD');
        return _say( $c, 405, 'This server is read-only: use GET or HEAD' );
    }
    return eval { $dispatch->(); 1 } // _fail( $c, $@ );
}

sub _page ( $c, @clusters ) {
    return _in_turns(
        $c, \@clusters,
        sub ($cluster) { page_part( $c, $cluster->status_and_history, scalar @clusters ) },
        sub (@parts) { $c->render( text => whole_page( $c, @parts ), format => 'html' ) }
    );
}

sub _status_of_all ($c) {
    return _in_turns(
        $c,
        [ _all($c) ],
        sub ($cluster) {
            my $status = $cluster->status_and_history;
            return encode_json( { %$status, map { $_ => [ $status->{$_}[0] // () ] } qw(moves repairs rebuilds) } );
        },
        sub (@parts) { $c->render( data => '{"clusters":[' . join( ',', @parts ) . ']}', format => 'json' ) }
    );
}

sub _status_of_one ($c) {
    return _in_turns(
        $c,
        [ _named($c) // return ],
        sub ($cluster) { $cluster->status_and_history },
        sub ($status) { $c->render( json => $status ) }
    );
}

sub _metrics ($c) {
    return _in_turns(
        $c,
        [ _all($c) ],
        sub ($cluster) { metrics_of( $cluster->status_and_history ) },
        sub (@parts) {
            $c->res->headers->content_type('text/plain; version=0.0.4; charset=utf-8');
            $c->render( data => encode( 'UTF-8', metrics_text(@parts) ) );
        }
    );
}

sub _role ($c) {
    my $cluster = _named($c) // return;
    my $server  = server_asked_for( $c->stash('server'), $c->req->headers->header('X-Haproxy-Server-State') )
        // return _say( $c, 400, q{Name the server, as in /master/APP/HOST:PORT, or use HAProxy's send-state} );
    my %query = %{ $c->req->query_params->to_hash };
    my $lag   = delete $query{max_lag};
    return _say( $c, 400, 'The only parameter is max_lag=SECONDS, for a replica' )
        if %query || defined $lag && ( $lag !~ /\A[0-9]+\z/ || $c->stash('role') ne 'replica' );
    return _say( $c, check_role( $cluster->status, $c->stash('role'), $server, $lag ) );
}

# Role checks are answered between one cluster and the next, so a long page never makes a load balancer time out.
sub _in_turns ( $c, $clusters, $each, $finish ) {
    my $transaction = $c->render_later->tx;    # kept, in case the client leaves
    $c->inactivity_timeout(60);
    my $is_accepted = $c->app->turns->add(
        items     => $clusters,
        each      => $each,
        finish    => $finish,
        on_error  => sub ($error) { _fail( $c, $error ) },
        is_wanted => sub () { !$transaction->is_finished },
    );
    return $is_accepted || _say( $c, 503, 'Too many requests are waiting. Try again' );
}

sub _all ($c) {
    my $clusters = $c->app->clusters;
    return @$clusters{ sort keys %$clusters };
}

sub _named ($c) {
    my $cluster = $c->app->clusters->{ $c->stash('cluster') };
    _say( $c, 404, 'There is no such cluster. /status lists them' ) if !$cluster;
    return $cluster;
}

sub _fail ( $c, $error ) {
    $c->app->log->error( error_text($error) );
    return _say( $c, 500, q{Internal error. See the manager's log} );
}

sub _say ( $c, $code, $text ) {
    return $c->render( status => $code, text => "$text\n", format => 'txt' );
}

1;
