package MasterHA::Http::Page;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA;
use MasterHA::Http::Drawing qw(lay_out);
use MasterHA::Http::Style   qw(STYLE);
use MasterHA::Http::Wording qw(readiness);
use Mojo::Util              qw(encode url_escape);

our @EXPORT_OK = qw(page_part whole_page);

# The status page: no script, and nothing to fetch. The templates escape whatever they print.
# Links are relative, so that it works behind a proxy, under any prefix.

# One cluster, with all its moves or the newest $shown.
sub page_part ( $c, $status, $shown ) {
    my $moves = $status->{moves};
    my %part  = (
        cluster_status => $status,
        readiness      => readiness($status),
        moves          => $moves,
        slug           => url_escape( encode( 'UTF-8', $status->{app} ) ),
    );
    my $drawing = lay_out( $status->{servers}, $status->{master} );
    return {
        %part, html => $c->render_to_string( 'cluster', %part, drawing => $drawing, shown => $shown // scalar @$moves )
    };
}

sub whole_page ( $c, @parts ) {
    my $root = defined $c->stash('cluster') ? '../' : './';
    return $c->render_to_string(
        'page',
        parts   => \@parts,
        root    => $root,
        style   => STYLE,
        version => $MasterHA::VERSION
    );
}

1;

__DATA__

@@ page.html.ep
% use MasterHA::Http::Wording qw(moment worst_lag);
% my @troubled = grep { $_->{readiness}{tone} ne 'good' } @$parts;
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="10">
<link rel="icon" href="data:,">
<title><%= @troubled ? '(' . @troubled . ') ' : '' %>MasterHA<%= @$parts == 1 ? ": $parts->[0]{cluster_status}{app}" : '' %></title>
<style><%== $style %></style>
</head>
<body>
<header>
  <h1><a href="<%= $root %>">MasterHA</a></h1>
  <p class="quiet"><%= moment(time) %> &middot; reloads every 10 s &middot; version <%= $version %> &middot;
    <a href="<%= $root %>status">JSON</a> &middot; <a href="<%= $root %>metrics">metrics</a></p>
</header>
<main>
% if ( !@$parts ) {
<section><p>No cluster is configured.</p></section>
% }
% if ( @$parts > 1 ) {
<section id="overview">
  <h2><%= scalar @$parts %> clusters<%= @troubled ? ', ' . @troubled . ' to look at' : ', all ready' %></h2>
  <div class="wide"><table>
    <tr><th>Cluster<th>Failover<th>Takes writes<th>Worst lag<th>Last move
% for my $part ( @troubled, grep { $_->{readiness}{tone} eq 'good' } @$parts ) {
%   my ( $status, $move ) = ( $part->{cluster_status}, $part->{moves}[0] );
    <tr><td><a href="#cluster-<%= $part->{slug} %>"><%= $status->{app} %></a>
      <td><span class="badge <%= $part->{readiness}{tone} %>"><%= $part->{readiness}{text} %></span>
      <td class="name"><%= $status->{writer} // 'none known' %>
      <td><%= worst_lag($status) // 'unknown' %>
      <td><%= $move ? "$move->{operation}, " . moment( $move->{started_at} ) : 'none' %>
% }
  </table></div>
</section>
% }
% for my $part (@$parts) {
<%= $part->{html} %>
% }
</main>
</body>
</html>

@@ cluster.html.ep
% use MasterHA::Http::Wording qw(moment span);
% my ( $status, $paused ) = ( $cluster_status, $cluster_status->{paused} );
% my @times = map { defined $status->{ $_->[0] } ? "$_->[1] " . span( int time - $status->{ $_->[0] } ) . ' ago' : () } [ pinged_at => 'master pinged' ], [ checked_at => 'servers checked' ];
<section id="cluster-<%= $slug %>" class="cluster">
  <h2><%= $status->{app} %> <span class="badge <%= $readiness->{tone} %>"><%= $readiness->{text} %></span></h2>
  <p class="quiet"><%= join " \N{U+B7} ", $status->{status}, @times %></p>
  <ul class="findings">
% if ( defined $status->{error} ) {
    <li class="bad"><b>Error</b> <%= $status->{error} %>
% }
% if ( $status->{is_stale} && @{ $status->{servers} } ) {
    <li class="bad"><b>Stale</b> This is what the manager last saw. Role checks say no to every server.
% }
% if ( my $move = $status->{unfinished} ) {
    <li class="warn"><b>Unfinished</b> A <%= $move->{operation} %> away from <%= $move->{old_master} %> began at
      <%= moment( $move->{started_at} ) %>. It is under way, or was interrupted and must be run again.
% }
% for my $alarm ( @{ $status->{alarms} } ) {
    <li class="bad"><b>Alarm</b> <%= $alarm->{text} %> (<%= moment( $alarm->{at} ) %>)
% }
% for my $obstacle ( @{ $status->{obstacles} } ) {
    <li class="<%= $paused && $obstacle->{code} eq 'paused' ? 'warn' : 'bad' %>"><b>Obstacle</b> <%= $obstacle->{text} %>
% }
% for my $handicap ( @{ $status->{handicaps} } ) {
    <li class="warn"><b>Degraded</b> <%= $handicap->{text} %>
% }
% for my $warning ( @{ $status->{warnings} } ) {
    <li class="warn"><b>Warning</b> <%= $warning->{text} %>
% }
  </ul>
%= include 'topology' if @{ $status->{servers} }
% if (@$moves) {
  <h3>Failovers and switchovers</h3>
%   for my $number ( grep { $_ < $shown } keys @$moves ) {
%= include 'move', move => $moves->[$number]
%   }
%   if ( @$moves > $shown ) {
  <p><a href="clusters/<%= $slug %>"><%= @$moves - $shown %> more</a></p>
%   }
% } else {
  <p class="quiet">No failover or switchover is on record.</p>
% }
</section>

@@ topology.html.ep
% use MasterHA::Http::Wording qw(condition);
% my $tone = sub { $cluster_status->{is_stale} ? 'idle' : condition(shift)->{tone} };
  <div class="wide"><svg viewBox="0 0 <%= $drawing->{width} %> <%= $drawing->{height} %>" width="<%= $drawing->{width} %>"
    style="min-width: <%= int 0.65 * $drawing->{width} %>px" role="group" aria-label="Topology">
% for my $link ( @{ $drawing->{links} } ) {
    <path class="<%= $link->{server}{is_receiving} ? 'flowing' : 'broken' %>" d="<%= $link->{path} %>"/>
% }
% for my $box ( @{ $drawing->{boxes} } ) {
%   my $server = $box->{server};
%   my $role   = { retired => 'left out', other => 'outside' }->{ $server->{role} } // $server->{role};
    <g class="server <%= $tone->($server) %> <%= $server->{role} eq 'master' ? 'master' : '' %>" transform="translate(<%= $box->{x} %>,<%= $box->{y} %>)">
      <title><%= join "\n", "$server->{name} (" . ( $server->{ip} // 'no address' ) . ')', map( { "replicates from $_" } $server->{source_address} // () ), $server->{error} // () %></title>
      <rect width="<%= $box->{width} %>" height="<%= $box->{height} %>" rx="6"/>
      <text x="12" y="21" class="name"><%= $box->{name} %></text>
      <text x="12" y="39" class="condition"><%= $role %>: <%= condition($server)->{text} %></text>
      <text x="12" y="56" class="version"><%= substr( ( $server->{version} // '' ) =~ s/MariaDB\K.*//r, 0, 26 ) %></text>
    </g>
% }
  </svg></div>

@@ move.html.ep
% use List::Util qw(sum0);
% use MasterHA::Http::Wording qw(moment span);
% my $total = sum0 map { $_->{ms} } @{ $move->{timeline} };
  <article>
    <p><b><%= ucfirst $move->{operation} %></b> from <span class="name"><%= $move->{old_master} %></span>
% if ( defined $move->{new_master} ) {
      to <span class="name"><%= $move->{new_master} %></span>
% }
      <span class="badge <%= { completed => 'good', partial => 'warn' }->{ $move->{result} } // 'bad' %>"><%= $move->{result} %></span>
% if ( defined $move->{loss} ) {
      <span class="badge <%= { 'none lost' => 'good', lost => 'bad' }->{ $move->{loss} } // 'warn' %>">loss verdict: <%= $move->{loss} %></span>
% }
% if ( defined $move->{is_fenced} ) {
      <span class="badge <%= $move->{is_fenced} ? 'good' : 'warn' %>"><%= $move->{is_fenced} ? 'fenced' : 'not fenced' %></span>
% }
    </p>
    <p class="quiet"><%= join " \N{U+B7} ", moment( $move->{started_at} ), $total ? 'took ' . span( $total / 1000 ) : (), map( { 'writes blocked for ' . span( $_ / 1000 ) } $move->{blocked_ms} // () ), map( { "cause: $_" } $move->{reason} // () ), map { "verdict: $_" } $move->{loss_reason} // () %></p>
    <ul class="findings">
% for my $text ( $move->{error} // (), map { "$_->{label} was left behind: $_->{error}" } @{ $move->{left_behind} } ) {
      <li class="bad"><%= $text %>
% }
% for my $text ( @{ $move->{notes} } ) {
      <li class="warn"><%= $text %>
% }
    </ul>
% if ($total) {
    <div class="timeline" aria-hidden="true">
%   for my $step ( @{ $move->{timeline} } ) {
%     my $name = $step->{step} =~ tr/_/ /r;
      <span style="flex-grow: <%= $step->{ms} %>" title="<%= $name %>: <%= $step->{ms} %> ms"><%= $step->{ms} > $total / 10 ? $name : '' %></span>
%   }
    </div>
    <ol class="steps">
%   for my $step ( @{ $move->{timeline} } ) {
      <li><%= $step->{step} =~ tr/_/ /r %> <b><%= sprintf '%.0f', $step->{ms} %> ms</b>
%   }
    </ol>
% }
  </article>
